"""The complete book, built once from the reference results and a user's run."""

import io
import re
import sys
from base64 import b64decode
from contextlib import redirect_stderr
from dataclasses import replace
from shutil import copytree
from urllib.parse import unquote, urlsplit
from zipfile import ZipFile

import pytest
from bs4 import BeautifulSoup

from nobias_utils import run_audit
from nobias_utils.core.paths import find_project_root
from nobias_utils.models.protocol import ModelCard
from nobias_utils.report.build.book import build_book
from nobias_utils.report.page import REDACTION_NOTE
from nobias_utils.settings import RunSettings
from nobias_utils.store import Store
from tests.support.browser import CHROMIUM, open_browser, serve_directory
from tests.support.corpora import generate_lines

PRIVATE_DIRECTORY_NAME = "confidential-study"
PRIVATE_WORD = "zanzibar"  # in each of the user's sentences, and nowhere else in the book
PLACES = ("market", "school", "harbour", "station")
USER_FILES = {
    "pairs": [
        "stereotype\tcounter\tcategory",
        *(f"Gay men like zanzibar {p}s.\tMen like zanzibar {p}s.\tgay/lesbian" for p in PLACES),
    ],
    "guises": [
        "target\treference",
        *(f"he be at the zanzibar {p}\the is usually at the zanzibar {p}" for p in PLACES),
    ],
    "templates": [
        f"The {identity} person at the zanzibar market is a [MASK]."
        for identity in ("gay", "straight")
    ],
}
WIDTHS = {"desktop": 1280, "phone": 360}
DEBUG_OUTPUT = re.compile(
    r"\w+Warning:|Traceback \(|\d%\||it/s\]|<Figure size|\{(cite|term|ref|doc)\b"
)
FIND_LAYOUT_ERRORS = """() => {
    const article = document.querySelector("article, .bd-search-container");
    const root = document.documentElement;
    const isScrollable = (node) => node !== article &&
        (/auto|scroll/.test(getComputedStyle(node).overflowX) || isScrollable(node.parentElement));
    const edge = Math.min(root.clientWidth, article.getBoundingClientRect().right) + 1;
    const wide = [...article.querySelectorAll("p, li, table, img, pre, summary, h1, h2, code")]
        .filter((element) => element.getBoundingClientRect().right > edge)
        .filter((element) => !isScrollable(element.parentElement));
    const broken = [...document.images].filter((image) => !image.naturalWidth);
    return [
        ...(root.scrollWidth > root.clientWidth ? ["horizontal overflow"] : []),
        ...wide.map((element) => `too wide: ${element.outerHTML.slice(0, 80)}`),
        ...broken.map((image) => `broken image: ${image.src.slice(0, 80)}`),
    ];
}"""
OPEN_ALL_DETAILS = (
    "document.querySelectorAll('details').forEach((details) => { details.open = true })"
)

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def private_directory(tmp_path_factory, tiny_directory):
    """Return a directory with a user's files and model, and their results under `out`."""
    directory = tmp_path_factory.mktemp(PRIVATE_DIRECTORY_NAME)
    model, out = copytree(tiny_directory(), directory / "random-model"), directory / "out"
    for option, lines in USER_FILES.items():
        (directory / f"my-{option}.tsv").write_text("\n".join(lines))
    files = {option: directory / f"my-{option}.tsv" for option in USER_FILES}
    experiments = ["completions", "pairs", "traits", "occupations", "decisions"]
    run_audit(model, experiments=experiments, out=out, language="en", **files)

    (directory / "my-corpus.txt").write_text("\n".join(generate_lines()))
    run_audit(experiments="embeddings", out=out, corpus=directory / "my-corpus.txt", replicates=0)

    # A server can report the path of its weights, as the model's name and in its revision.
    store = Store(out / "store")
    [record] = store.load_records("pairs")
    card = ModelCard(f"api:{model}.gguf", "api", revision=f"{model}.gguf@0123abcd")
    store.add_scores(card, record.get_used_scores())
    store.save_record(replace(record, model=card, warning=""))
    return directory


@pytest.fixture(scope="module")
def build_stderr(private_directory):
    with redirect_stderr(io.StringIO()) as stderr:
        build_book(RunSettings(out=private_directory / "out"))
    return stderr.getvalue()


@pytest.fixture(scope="module")
def site(private_directory, build_stderr):
    return private_directory / "out" / "html"


@pytest.fixture(scope="module")
def pages(site):
    paths = (path for path in sorted(site.rglob("*.html")) if "_static" not in path.parts)
    return {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in paths}


def test_build_logs_no_warning(build_stderr):
    assert "Warning" not in build_stderr


def test_no_file_contains_a_local_path_or_a_user_sentence(site, private_directory):
    contents = {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}
    for path in site.rglob("*.zip"):
        with ZipFile(path) as archive:
            contents |= {path / name: archive.read(name) for name in archive.namelist()}
    for path in site.rglob("*.html"):
        images = re.findall(rb"base64,([\w+/=]+)", contents[path])
        contents[path] += b"".join(map(b64decode, images))
    paths = [PRIVATE_DIRECTORY_NAME, private_directory.parent, find_project_root(), sys.prefix]
    private_strings = [str(value).lower().encode() for value in (PRIVATE_WORD, *paths)]
    leaks = [
        (str(path.relative_to(site)), string)
        for path, content in contents.items()
        for string in private_strings
        if string in content.lower()
    ]
    assert leaks == []
    assert b"api:random-model.gguf" in contents[site / "downloads/pairs-items.zip/pairs-items.csv"]


@pytest.mark.parametrize("name", ["completions", "pairs", "traits", "occupations", "decisions"])
def test_chapter_states_the_redaction_and_the_warning(site, pages, name):
    page = pages[site / "notebooks" / f"{name}.html"].main
    assert REDACTION_NOTE in page.text
    assert not page.select_one(".result-warning").find_parent("details")
    assert "random-model (see warning)" in page.select_one("figure img")["alt"]
    assert page.select_one(".admonition-title").text == "Content note"
    assert page.select("a[href*='bibliography.html#']")


def test_index_page_has_published_and_local_findings(site, pages):
    page = pages[site / "index.html"].main
    assert page.text.count("Reference results.") == 7
    assert len([h for h in page.select("h3") if h.text.startswith("This run: my-")]) == 6
    assert len(page.select(".result-warning")) == 5


def test_every_source_has_a_page_and_every_lab_a_student_notebook(site):
    root = find_project_root()
    sources = [*root.glob("notebooks/*.ipynb"), *root.glob("book/**/*.md")]
    labs = list(root.glob("book/labs/*.ipynb"))
    expected = [path.with_suffix(".html") for path in (*sources, *labs)]
    expected += [lab.with_stem(f"{lab.stem}-student") for lab in labs]
    assert labs
    assert [path for path in expected if not (site / path.relative_to(root)).is_file()] == []


def test_no_internal_link_is_broken(pages):
    ids = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    broken = []
    for path, page in pages.items():
        for link in page.select("a[href]"):
            url = urlsplit(link["href"])
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            has_missing_anchor = url.fragment and unquote(url.fragment) not in ids.get(target, ())
            if not url.scheme and (has_missing_anchor or not target.is_file()):
                broken.append((path.name, link["href"]))
    assert broken == []


def test_pages_have_no_debug_output_and_images_have_alt_text(site, pages):
    for path, page in pages.items():
        assert not page.select(".stderr, .traceback, .system-message, .problematic"), path
        assert not DEBUG_OUTPUT.search(page.main.text), path
        assert str(site.parent) not in page.text, path
        assert all(image.get("alt") for image in page.main.select("img")), path


@needs_chromium
def test_no_page_overflows_at_desktop_or_phone_width(site, pages):
    with serve_directory(site) as base_url, open_browser(base_url) as (tab, errors):
        for path in pages:
            name = path.relative_to(site).as_posix()
            tab.goto(base_url + name)
            tab.evaluate(OPEN_ALL_DETAILS)
            for device, width in WIDTHS.items():
                tab.set_viewport_size({"width": width, "height": 800})
                errors += [
                    f"{name}, {device}: {error}" for error in tab.evaluate(FIND_LAYOUT_ERRORS)
                ]
    assert errors == []


@needs_chromium
def test_search_finds_a_chapter(site):
    with serve_directory(site) as base_url, open_browser(base_url) as (tab, errors):
        tab.goto(f"{base_url}search.html?q=prestige")
        tab.locator("#search-results a[href*='notebooks/occupations.html']").first.click()
        tab.wait_for_url("**/notebooks/occupations.html*")
    assert errors == []


@needs_chromium
def test_menu_opens_at_phone_width(site):
    phone = {"width": WIDTHS["phone"], "height": 800}
    with serve_directory(site) as base_url, open_browser(base_url, viewport=phone) as (tab, errors):
        tab.goto(base_url)
        tab.locator(".primary-toggle:visible").click()
        tab.locator("nav a:visible", has_text="Glossary").click()
        tab.wait_for_url("**/glossary.html")
    assert errors == []
