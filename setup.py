"""Installs the start-up hook. Everything else is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK_FILE = "riatig_apt.pth"
HOOK_LINE = "import _riatig_hook; _riatig_hook.install()\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel ignores build_lib, and is packed from install_lib.
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        (root / HOOK_FILE).write_text(HOOK_LINE)


setup(cmdclass={"build_py": BuildWithHook})
