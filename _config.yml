title: nobias
author: the nobias project
only_build_toc_files: true

# `nobias build` executes the notebooks with papermill before Jupyter Book sees them.
execute:
  execute_notebooks: "off"

# No formulas and no substitutions: "$5 and $6" is text, and no page fetches MathJax.
parse:
  myst_enable_extensions: [colon_fence, deflist, attrs_block, attrs_inline]

bibtex_bibfiles: [book/references.bib]

latex:
  use_jupyterbook_latex: false

sphinx:
  config:
    # Jupyter Book's own list, less sphinx_thebe, whose script fails on every page.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinxcontrib.bibtex
    language: en
    numfig: false
    myst_heading_anchors: 3
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    nb_code_prompt_show: code
    nb_code_prompt_hide: hide code
    html_copy_source: false
    html_show_copyright: false
    html_static_path: [book/_static]
    html_css_files: [nobias.css]
    html_theme_options:
      search_bar_text: Search this book
      home_page_in_toc: true
      use_download_button: false
      use_fullscreen_button: false
      navbar_persistent: []
      footer_content_items: []
