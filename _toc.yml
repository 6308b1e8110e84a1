format: jb-book
root: book/index
parts:
  - caption: The report
    chapters:
      - file: book/sammendrag
      - file: book/replication
      - file: book/causes
      - file: book/limits
  - caption: LGBTQ+ people
    chapters:
      - file: notebooks/completions
      - file: notebooks/pairs
      - file: notebooks/embeddings
  - caption: Dialect
    chapters:
      - file: notebooks/traits
      - file: notebooks/occupations
      - file: notebooks/decisions
  - caption: More experiments
    chapters:
      - file: notebooks/pronouns
  - caption: Course
    chapters:
      - file: book/labs/index
      - file: book/labs/pairs
      - file: book/labs/guise
      - file: book/labs/audit
  - caption: Background
    chapters:
      - file: book/methods
      - file: book/data-statement
      - file: book/glossary
      - file: book/versions
      - file: book/bibliography
  - caption: Manual
    chapters:
      - file: book/manual/index
        sections:
          - file: book/manual/running
          - file: book/manual/models
          - file: book/manual/servers
          - file: book/manual/files
          - file: book/manual/completions
          - file: book/manual/pairs
          - file: book/manual/corpus
          - file: book/manual/dialect
          - file: book/manual/pronouns
          - file: book/manual/cluster
          - file: book/manual/extending
          - file: book/manual/architecture
          - file: book/manual/store
          - file: book/manual/speed
