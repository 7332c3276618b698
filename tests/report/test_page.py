"""The page in a real browser. Each test leaves its screenshot in pytest's temporary folder."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from certify import Threat
from certify._report import audit, load_report
from tests.models.test_by_class import payments
from tests.report.tables import SAMPLE, noisy_square
from tests.report.test_rules import X as ORDERS
from tests.report.test_rules import Y as FRAUDS

HOSTILE = "<script>document.title='ran'</script><img src=x>"
WIDTHS = {"desktop": 1280, "phone": 360}
OUTSIDE_THE_WINDOW = """() => [...document.querySelectorAll("body *")].filter(element => {
    const box = element.getBoundingClientRect();
    return box.width && !element.parentElement.closest(".scroll") && (box.left < 0 || box.right > innerWidth);
}).map(element => element.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if os.environ.get("CI") != "true":
        pytest.importorskip("playwright")
        if chromium is None:
            pytest.skip("chromium is not on PATH")
    assert chromium is not None, "chromium is not on PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture(params=WIDTHS)
def show(browser, request, tmp_path):
    page = browser.new_page(viewport={"width": WIDTHS[request.param], "height": 800}, offline=True)
    fetched, complaints = [], []
    page.on("request", lambda sent: fetched.append(sent.url))
    page.on("console", lambda message: complaints.append(message.text))

    def show(report):
        report.save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        page.screenshot(path=tmp_path / f"{request.param}.png", full_page=True)
        # What the page's own policy blocks is never requested, but is reported on the console.
        assert ([url for url in fetched if not url.startswith("data:")], complaints) == ([page.url], [])
        assert page.evaluate(OUTSIDE_THE_WINDOW) == []
        return page

    yield show
    page.close()


@pytest.mark.filterwarnings("ignore:.*near copy")
def test_attacks_and_locks_show_the_users_text_as_text(show):
    names = {"items": HOSTILE, "tries": "tries " * 30}
    rows, ids = ORDERS.drop(columns="each").rename(columns=names), [f"{HOSTILE}{at}" for at in range(600)]
    threat = Threat(budgets={HOSTILE: (0, 3), "total": (-50, 0)}, sources="fraud")
    report = audit(rows, FRAUDS, threat, model=DecisionTreeClassifier(max_depth=4).fit(rows, FRAUDS), ids=ids)
    page, change = show(report), report.attacks.examples[0].changes[0]
    assert page.locator("#attacks mark").first.inner_text() == f"{change.old} \u2192 {change.new}"
    assert all(HOSTILE in page.inner_text(section) for section in ("#attacks", "#locks"))
    assert "False positives" in page.inner_text("header")


def test_a_full_report_leads_with_its_finding_and_draws_everything(show):
    report = load_report(SAMPLE)
    page = show(report)
    headline = page.locator("h1")
    assert f"at least {np.floor(1000 * report.model.lower_bound) / 10}% of inputs" in headline.inner_text()
    assert headline.bounding_box()["y"] < 400
    assert sections(page) == [
        "model",
        "floor",
        "curve",
        "rows",
        "bounds",
        "frontier",
        "classes",
        "assumptions",
    ]
    assert set(page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")) == {8}
    assert page.locator(".bounds li").count() == 6

    plot, mark = (page.locator(f"#curve .{name}").bounding_box() for name in ("plot", "mark"))
    height = 1 - (mark["y"] + mark["height"] / 2 - plot["y"]) / plot["height"]
    assert height == pytest.approx(report.floor.lower_bound, abs=0.01)


def sections(page):
    return page.eval_on_selector_all("section", "all => all.map(section => section.id)")


def test_a_model_leads_with_its_worst_class_and_a_floor_of_zero_has_no_chart(show):
    X, y = payments()
    labels = np.where(y == "fraud", HOSTILE, y)
    table = pd.DataFrame({"amount": X[:, 0] + np.linspace(0, 0.01, len(y)), "kind": y})
    model = DecisionTreeClassifier().fit(pd.DataFrame({"amount": [0, 2]}), ["fine", HOSTILE])
    tested = {"X_test": table.assign(amount=table.amount + 1e-7), "y_test_clean": labels}
    page = show(audit(table, labels, 0.5, model=model, **tested))
    assert page.locator(".figure").inner_text().startswith("99.0%")
    assert HOSTILE in page.locator("h1").inner_text()
    assert page.locator(".by-class tbody td").first.inner_text() == HOSTILE
    assert (sections(page)[0], page.locator(".chart, img").count()) == ("model", 0)
    assert "no evidence of robustness" in page.locator("header").inner_text()


def test_rows_with_no_witness_lead_and_are_listed(show):
    X, y, _ = noisy_square()
    report = audit(pd.DataFrame(X, columns=["p", "q"]).assign(r=0.0), y, Threat(budgets={"r": 1}))
    page = show(report)
    assert sections(page) == ["rows", "triggers", "assumptions"]
    assert page.locator(".rows tbody tr").count() == len(report.rows) > 0
    assert "None" not in page.locator("#rows").inner_text()


def test_users_text_stays_text(show):
    X, y, _ = noisy_square()
    report = audit(X, np.where(y == "left", HOSTILE, "W" * 60), 15, ids=[f"{HOSTILE}{i}" for i in range(400)])
    page = show(replace(report, warnings=(HOSTILE,), data=replace(report.data, label_name=HOSTILE)))
    assert (page.locator("script, img").count(), page.title()[:4]) == (1, "Risk")
    for part in ("header", "#rows", "#classes"):
        assert HOSTILE in page.locator(part).inner_text()


def test_a_mixed_table_shows_its_own_cells_and_its_rows_sort_and_search(show):
    X, y, _ = noisy_square()
    table = pd.DataFrame({"p": X[:, 0], HOSTILE: X[:, 1], "job": np.where(X[:, 1] % 2, HOSTILE, None)})
    report = audit(table, y, 20, ids=[f"r{row}" for row in range(400)])
    page = show(report)
    first = report.pairs[0]
    marked = page.locator(".cells tbody").first.locator("tr").first.locator("mark").all_inner_texts()
    assert (
        marked
        == [str(own) for own, other in zip(first.row, first.witness, strict=True) if own != other]
        != []
    )
    assert page.locator("#tradeoff .mark").count() == 1

    page.get_by_role("button", name="Blame").click()
    blame = [float(text) for text in page.locator(".rows td:nth-child(3)").all_inner_texts()]
    assert blame == sorted(blame) != blame[::-1]
    page.fill("#search", f"{report.rows[0].id} ROW {report.rows[0].index}")
    assert page.locator(".rows tbody tr:visible").count() == 1
    page.emulate_media(media="print")
    assert (page.locator("#search").is_visible(), page.evaluate(OUTSIDE_THE_WINDOW)) == (False, [])
