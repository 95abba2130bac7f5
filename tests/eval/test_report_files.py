"""The folder in which reports save their figures or tables."""

import pytest

from psc_eval.report.saved_files import save_files


@pytest.fixture
def save(tmp_path):
    """Saves texts as the report of a database, and returns all that the folder then holds."""
    folder = tmp_path / "figures"

    def run(db, **texts):
        files = {name: text.encode() for name, text in texts.items()}
        save_files(folder, files, tmp_path / db, tmp_path / "report.html", "quick")
        paths = [path for path in folder.rglob("[!.]*") if path.is_file()]
        return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}

    return run


def test_a_report_replaces_its_own_files_and_leaves_those_of_other_names(save):
    save("a", scores="old")
    assert save("a", scores="new") == {"scores": "new"}
    assert save("b", readers="b") == {"scores": "new", "readers": "b"}


def test_reports_of_one_name_each_get_a_subfolder_that_stays_current(save):
    save("a", scores="a1", gains="a1")
    of_a = {"quick/scores": "a1", "quick/gains": "a1"}
    assert save("b", scores="b1") == {"scores": "b1", "gains": "a1", "quick-2/scores": "b1"} | of_a
    of_a = {"quick/scores": "a2", "quick/gains": "a2"}
    expected = {"scores": "a2", "gains": "a2", "quick-2/scores": "b1"} | of_a
    assert save("a", scores="a2", gains="a2") == expected


@pytest.mark.parametrize("record", ["", '[{"db": "", "page": "", "name": "../x"}]'])
def test_files_of_no_recorded_report_are_kept(save, tmp_path, record):
    save("a", scores="a")
    (tmp_path / "figures/.psc-reports.json").write_text(record)
    assert save("b", scores="b") == {"scores": "b", "earlier/scores": "a"}
