"""The page, in real Chromium."""

import itertools
import json
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright
from support.project import knowngood
from support.results import atlas_entry, cell, grid, small_atlas, with_a_library_for_sm_80_alone, write_atlas
from support.skipping import skip_unless_ci

from knowngood.config.values import normalize_pattern
from knowngood.files import write_atomically
from knowngood.finding import Hazard
from knowngood.model import Results
from knowngood.report.atlas_site import AtlasSite
from knowngood.report.pages import write_reports
from knowngood.results.lookup import look_up
from knowngood.results.wheel_list import ServedCell, Wheel, WheelList, digest_of_inputs


@pytest.fixture(scope="module")
def browser():
    executable = (
        shutil.which("chromium") or shutil.which("chromium-browser") or skip_unless_ci("Chromium is not installed")
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def show(browser, tmp_path):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))

    def open_page(results, fragment=""):
        write_reports(results, tmp_path)
        page.goto(f"{(tmp_path / 'index.html').as_uri()}#{fragment}")
        return page

    yield open_page
    page.close()
    assert problems == []


def test_the_form_agrees_with_lookup(show):
    results = grid()
    page = show(results)
    choices = {
        "torch": [None, "2.7", ">=2.9", "2.6", "2.9.1+cu126", "2.9+cu118"],
        "cuda": [None, "cu126", "13", "<=12.8", "12.6.3"],
        "cutlass": [None, "v3.5.1", ">3.5", "c975e2c"],
        "compiler": [None, "gcc12", "clang"],
        "gpu": [None, "8.0", "9.0"],
        "driver": [None, "550.54"],
    }
    typed = [
        {name: value for name, value in zip(choices, row, strict=True) if value}
        for row in itertools.product(*choices.values())
    ]
    answers = page.evaluate(
        """queries => queries.map((query) => lookUp(data, query)).map((found) =>
            [found.matches.map((c) => c.id), found.failing.map((c) => c.id),
             found.neverTested, found.nearest.map((n) => n.cell.id)])""",
        typed,
    )
    cells = results.all_cells
    for query, answer in zip(typed, answers, strict=True):
        found = look_up(cells, {name: normalize_pattern(name, value) for name, value in query.items()})
        ids = [[c.id for c in group] for group in (found.matches, found.failing, found.nearest)]
        assert answer == [ids[0], ids[1], found.never_tested, ids[2]], query


def test_the_form_agrees_with_lookup_on_pre_releases(show):
    versions = ["2.6.0+cu124", "2.6.0a0+ecf3bae.nv25.01", "2.13.0.dev20260307+cu130", "2.13.0rc1+cu130"]
    cells = [cell({"torch": version}, "loads").but(versions={"torch": version}) for version in versions]
    page = show(Results(project="demo", cells=cells))
    for query in [*versions, "2.6", ">=2.6", "2.13", "nightly", "nightly+cu126", "2.6.0a0+ecf3bae.nv25.1", "*"]:
        answer = page.evaluate("torch => lookUp(data, {torch}).matches.map((cell) => cell.id)", query)
        assert answer == [match.id for match in look_up(cells, {"torch": query}).matches], query


def test_typing_answers_and_the_address_keeps_it(show):
    page = show(grid())
    page.fill("input[name=cuda]", "13.0")
    page.fill("input[name=cutlass]", "3.5")
    page.reload()
    assert page.inner_text(".headline") == "No."
    assert 'git -C "$CUTLASS_DIR" checkout v3.8.0' in page.inner_text("[data-role=nearest]")


def test_a_library_with_no_code_for_the_gpu_is_named(show):
    assert "old.so holds kernels only for sm_80" in show(with_a_library_for_sm_80_alone(), "gpu=9.0").inner_text("body")


def test_a_cell_opens_by_keyboard_and_can_be_linked(show):
    page = show(grid(), "rows=cutlass&columns=cuda&only.torch=2.7.1&only.compiler=gcc-12")
    page.focus("#grid button")
    for key in ("ArrowDown", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    page.reload()
    text = page.inner_text("dialog")
    assert all(
        part in text for part in ("cutlass-cuda-skew", "knowngood run --only cuda13.0-torch2.7.1-cutlass3.5.1-gcc12")
    )
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash.includes('cell=')")


def test_five_thousand_cells_fit_a_phone_and_stay_a_small_document(show):
    page = show(grid(V=[str(number) for number in range(53)]))
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("[data.cells.length > 5000, document.querySelectorAll('*').length < 1000]") == [True, True]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("#grid button")
    assert "and 124 more" in page.inner_text("dialog")


def test_text_stays_text(show):
    hostile = "</script><img src=x onerror=alert(1)>"
    page = show(
        Results(project=hostile, cells=[cell({"cuda": "12.6", "V": hostile}, "build-failed", "compile-error", hostile)])
    )
    page.click("#grid button")
    assert hostile in page.inner_text("dialog")
    assert page.locator("img").count() == 0


@pytest.fixture
def atlas_page(browser, tmp_path):
    entries, wheels = small_atlas()
    hazard = Hazard(cause="race", message="<i>it races</i>", evidence="", fix="", blame="source")
    audited = [each.but(hazards=[hazard]) if each.verdict == "verified" else each for each in entries[0].cells]
    entries = [
        entries[0].but(cells=audited),
        atlas_entry("a-package-with-a-very-long-name"),
        atlas_entry("mine", env={"A": "1"}),
    ]
    write_atlas(tmp_path / "atlas", entries, wheels)
    AtlasSite(tmp_path / "site", tmp_path / "atlas").write(entries, wheels)
    context = browser.new_context(viewport={"width": 360, "height": 700}, has_touch=True)
    page, problems = context.new_page(), []
    page.on("pageerror", problems.append)
    page.goto((tmp_path / "site/index.html").as_uri())
    yield page
    context.close()
    assert not problems


def test_a_square_of_the_atlas_opens_what_was_proved_and_leads_to_its_cell(atlas_page):
    page, dialog = atlas_page, atlas_page.locator("dialog")
    assert page.locator("tr").first.locator("th").all_inner_texts() == ["torch", "2.11", "2.10", "2.9", "2.8", "2.7"]
    assert page.locator("[data-package=demo] td").all_inner_texts() == ["✗", "·", "✓✓!", "(✓)", "✓"]
    opens = {
        ("ops", "2.7"): [
            "tested 2026-01-02",
            "install torch==2.7.1 ops==1",
            "<b>for another</b>",
            "undefined symbol: x",
        ],
        ("demo", "2.9"): ["NVIDIA H100", "<i>it races</i> (hazard: race)"],
        ("demo", "2.11"): ["removed-api: <b>gone</b>"],
    }
    for (package, torch), texts in opens.items():
        page.keyboard.press("Escape")
        page.locator(f'[data-package={package}] [data-torch="{torch}"]').tap()
        for text in texts:
            expect(dialog).to_contain_text(text)
    page.get_by_text("All about this cell").tap()
    expect(page.locator("dialog")).to_contain_text("removed-api")
    assert page.url.endswith("/demo/index.html#cell=torch2.11.0")


@pytest.mark.parametrize(
    ("packages", "gpu"),
    [
        (["demo", "engine", "ops"], ""),
        (["engine", "ops"], "RTX 5090"),
        (["old", "ops"], "A100"),
        (["engine", "old"], ""),
        (["demo", "old"], ""),
    ],
)
def test_the_atlass_form_fits_a_phone_and_gives_the_commands_of_lookup(atlas_page, tmp_path, packages, gpu):
    page = atlas_page
    page.select_option("[name=gpu]", gpu)
    for package in packages:
        page.get_by_role("checkbox", name=package, exact=True).tap()
    arguments = [*packages, "--from", tmp_path / "atlas", "--json", *(["--gpu", gpu] if gpu else [])]
    matches = json.loads(knowngood("lookup", *arguments, status=None).stdout)["matches"]
    page.reload()  # the address holds the question
    assert page.locator(".proved pre").all_text_contents() == [match["install"][0] for match in matches]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    if matches:
        page.get_by_text("Copy").first.tap()
        assert page.evaluate("getSelection().toString()").strip() == matches[0]["install"][0]
    page.select_option("[name=torch]", "2.11.0")
    expect(page.locator("#answer")).to_contain_text("Not with torch 2.11.0")


def test_the_form_gives_no_result_of_x86_for_a_gpu_of_arm_machines(atlas_page):
    atlas_page.get_by_role("checkbox", name="ops", exact=True).tap()
    for gpu in ("GH200", "GB10"):
        atlas_page.select_option("[name=gpu]", gpu)
        expect(atlas_page.locator("#answer pre")).to_have_text([f"knowngood lookup ops --gpu {gpu}"])


def test_the_form_says_where_install_will_not_repeat_the_build(atlas_page):
    page, answer = atlas_page, atlas_page.locator("#answer")
    page.get_by_role("checkbox", name="demo", exact=True).tap()
    expect(answer).not_to_contain_text("another GPU")
    page.select_option("[name=gpu]", "RTX 5090")
    expect(answer).to_contain_text("we built it for another GPU")
    expect(answer.locator(".proved")).to_have_count(1)

    page.get_by_role("checkbox", name="mine", exact=True).tap()
    expect(answer).to_contain_text("neither the settings nor the ports of this atlas")
    expect(answer.locator(".proved")).to_have_count(0)
    page.locator('[data-package=mine] [data-torch="2.7"]').tap()
    expect(page.locator("dialog")).to_contain_text("lookup mine --from")
    expect(page.locator("dialog pre")).to_have_count(0)


def test_a_green_cell_links_to_its_wheel_with_a_command_for_where_the_page_lies(show, tmp_path):
    results = grid()
    green = next(each for each in results.cells if each.verdict == "loads" and not each.stale)
    served = ServedCell(cell=green.id, inputs=digest_of_inputs(green.inputs), index="cu12.6", cuda="12.6", torch=None)
    empty = dict.fromkeys(["requires_python", "requires_torch"]) | {"archs": [], "patches": [], "size": 1}
    name = {"file": "demo-1+cu.12.6-py3-none-any.whl", "package": "demo", "version": "1+cu.12.6"}
    wheel = Wheel(**name, **empty, sha256="", metadata_sha256="", verdict="loads", notes=["<b>"], serves=[served])
    write_atomically(tmp_path / "wheels/wheels.json", WheelList(wheels=[wheel]).model_dump_json())
    dialog = show(results, f"cell={quote(green.id)}").locator("dialog")

    expect(dialog.get_by_text(wheel.file)).to_have_attribute("href", f"wheels/cu12.6/demo/{quote(wheel.file)}")
    expect(dialog).to_contain_text(
        f"uv pip install demo==1+cu.12.6 --find-links '{tmp_path.as_uri()}/wheels/cu12.6/demo/'"
    )
    expect(dialog).to_contain_text("<b>")
