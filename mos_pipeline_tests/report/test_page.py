import base64
import re
from xml.etree import ElementTree

from mos_pipeline_tests.importance.graphs import frames, study
from mos_pipeline_tests.project import clips, sha

NASTY = ["<script>alert(1)</script>", "a|b", "=1+1"]


def page(project):
    return (project.out / "report.html").read_text()


def test_users_text_stays_text_in_html_svg_markdown_and_csv(project):
    table = frames().set_axis([*NASTY, "vmaf"], axis=1)
    rows = [*clips(1), {"src": "x", "mos": NASTY[0]}]
    corpora = {"lsvq": {"path": project.write("a.jsonl", rows)}}
    study(project, table=table, features=NASTY, sections={"corpora": corpora}).run()
    assert "<script" not in page(project)
    assert "&lt;script&gt;" in page(project)
    charts = [base64.b64decode(chart) for chart in re.findall(r'base64,([^"]+)', page(project))]
    assert NASTY[0] in "".join(ElementTree.fromstring(charts[-1]).itertext())
    markdown = (project.out / "importance/s.md").read_text()
    assert "| 2 | a\\|b |" in markdown
    assert "<script" not in markdown
    assert list(project.csv("importance/s")["feature"]) == [*NASTY[:2], "'=1+1"]


def test_the_page_is_self_contained_and_puts_warnings_first(project):
    project.corpus("a.jsonl", clips(3, sd="N/A"), "lsvq").run()
    html = page(project)
    assert not re.search(r'(src|href)="(?!data:)', html)
    assert html.index("unusable mos_std_dev") < html.index("<h2>Audit")
    assert sha((project.data / "a.jsonl").read_text()) in html
    assert "Patch-VQ" in html


def test_the_page_does_not_grow_with_the_rows(project):
    sizes = []
    for count in (400, 40_000):
        rows = clips(count, sd="N/A") + clips(count // 10) + clips(count // 10, "bad", mos=9)
        sizes.append(len(page(project.corpus("a.jsonl", rows).run())))
    assert sizes[1] < 1.1 * sizes[0]
