"""A study runs the work that a plugin adds after one of psc's own stages."""

from pathlib import Path

from psc_core import hookimpl, kit, plugins

NOTE = Path("note.txt")


class NotePlan(kit.Plan):
    def __init__(self, stage):
        super().__init__(stage.settings)

    def outputs(self):
        return [NOTE]

    def run(self):
        NOTE.write_text("scored")

    def work_left(self):
        return ""


class Noting:
    @hookimpl
    def register_follow_ups(self, register):
        register("eval", "For tests.", NotePlan)


def test_a_lost_follow_up_is_made_again_by_a_finished_study_and_by_redo(
    psc, llama, corpus, monkeypatch
):
    monkeypatch.setattr(plugins(), "registrations", list(plugins().registrations))
    plugins().add("notes", Noting())
    study = f"model = '{llama}'\ncorpus = '{corpus}'\neval.scorers = ['length']\n"
    Path("s.toml").write_text(study + "decoders.previous = {}")
    psc("run", "s.toml")
    for flags in ([], ["--redo", "eval"]):
        NOTE.unlink()
        psc("run", "s.toml", *flags)
        assert NOTE.read_text() == "scored"
