"""`--on docker`."""

from meshproof.config.settings import Settings
from meshproof.launchers.docker.options import DockerOptions
from meshproof.launchers.interface import Launch, Launcher, Leftover


class Docker(Launcher[DockerOptions]):
    name, options = "docker", DockerOptions

    def launch(self, settings: Settings[DockerOptions], run: str) -> Launch:
        from meshproof.launchers.docker.launch import DockerLaunch

        return DockerLaunch(settings, run)

    def leftovers(self, options: DockerOptions, run: str | None) -> list[Leftover]:
        from meshproof.launchers.docker import containers

        return containers.leftovers(run)
