"""The plan and the Python function of `psc scan`."""

from pathlib import Path

from psc_core import Scan, internal, kit
from psc_maps.scans.pipeline import ScanJob, require_own_folder
from psc_maps.scans.settings import ScanTranscripts


class ScanPlan(kit.Plan[ScanTranscripts, Scan]):
    """The plan of `psc scan`, which writes a table of scores into a folder.

    The folder's database, ranked list and report are a follow-up, which psc-eval registers.
    """

    title = "Scan {count} set{s} of transcripts"
    _is_finished = False
    """Whether `run` has left the table whole, as an early shard does not."""

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output)]

    def result_tables(self) -> list[Path]:
        return [self.settings.table_file]

    def execute(self) -> Scan:
        """Do the follow-ups only if there is a whole table for them."""
        self.check()
        scan = self.run()
        if self._is_finished:
            for follow_up in self.follow_ups:
                follow_up.execute()
        return scan

    def run(self) -> Scan:
        self._is_finished = ScanJob(self.settings).run()
        return Scan(self.settings.output)

    def present(self, result: Scan) -> None:
        if self._is_finished:
            super().present(result)

    def show(self, result: Scan) -> None:
        if self.follow_ups:
            return
        for remark in result.header.remarks:
            kit.note(remark)
        print(result.file)
        kit.note(str(internal.not_installed("A scan's report", "psc-eval")))

    def work_left(self) -> str:
        return ScanJob(self.settings).work_left()

    def require_own(self) -> None:
        require_own_folder(self.settings)


def _plan_with_follow_ups(settings: ScanTranscripts) -> kit.Plan[ScanTranscripts, Scan]:
    return internal.plan_stage("scan", settings)


scan = kit.as_function(ScanTranscripts, "scan", _plan_with_follow_ups)
