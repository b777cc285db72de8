"""`--on slurm`."""

from meshproof.launchers.interface import Detached, Finding, Launch, Launcher, Leftover, NodePool
from meshproof.launchers.slurm.options import LAUNCHER_NAME, SlurmOptions, SlurmSettings


class Slurm(Launcher[SlurmOptions]):
    name, options = LAUNCHER_NAME, SlurmOptions
    unchecked = ("whether the nodes see this folder, and this Python or the image",)

    def launch(self, settings: SlurmSettings, run: str) -> Launch:
        from meshproof.launchers.slurm.launch import SlurmLaunch
        from meshproof.launchers.slurm.request import Request

        return SlurmLaunch(settings, Request.to_start(settings, run))

    def render(self, settings: SlurmSettings, run: str) -> str:
        from meshproof.launchers.slurm import script
        from meshproof.launchers.slurm.request import Request

        return script.render(Request.of(settings, run))

    def preflight(self, settings: SlurmSettings, run: str) -> list[Finding]:
        from meshproof.launchers.slurm import preflight
        from meshproof.launchers.slurm.request import Request

        return preflight.examine(Request.to_start(settings, run))

    def attach(self, settings: SlurmSettings, run: str) -> Detached:
        from meshproof.launchers.slurm import runs, stored_settings
        from meshproof.launchers.slurm.launch import SlurmLaunch

        found = runs.find(run)
        its_own = stored_settings.under(found.stored, settings)
        return Detached(its_own, found.started, lambda: SlurmLaunch(its_own, found))

    def leftovers(self, options: SlurmOptions, run: str | None) -> list[Leftover]:
        from meshproof.launchers.slurm import runs

        return runs.leftovers(run)

    def node_pool(self, settings: SlurmSettings, run: str) -> NodePool[SlurmOptions]:
        from meshproof.launchers.slurm.pool import SlurmPool

        return SlurmPool(settings, run)
