"""Import hooks for a notebook's interpreter. They cost a job nothing unless it imports a module."""

import importlib
import importlib.machinery
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class AfterImport:
    """Calls a function once a module has been imported, so that nothing has to be imported ahead of the job."""

    def __init__(self, actions: "dict[str, Callable[[Any], None]]") -> None:
        self.actions = actions

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "Any":
        if name not in self.actions:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_adapt(module: object) -> None:
            execute(module)
            try:  # noqa: SIM105
                self.actions[name](module)
            except Exception:  # the job has a module of its own by that name
                pass

        loader.exec_module = execute_and_adapt
        return spec


class NewlyInstalled:
    """Finds what pip has installed since the interpreter started. It is asked last, when an import is about to fail.

    Python looks for the user's site-packages, and reads the .pth files of editable installs, only at its start.
    """

    def __init__(self) -> None:
        self.user_site = site.getusersitepackages() if site.ENABLE_USER_SITE else None
        self.directories = ([self.user_site] if self.user_site else []) + site.getsitepackages()
        self.seen = self.list_path_files()
        # The directory must come before the system's, so that an upgraded package hides the system's copy.
        if self.user_site and self.user_site not in sys.path:
            system = [index for index, entry in enumerate(sys.path) if entry in self.directories]
            sys.path.insert(min(system, default=len(sys.path)), self.user_site)

    def list_path_files(self) -> "set[tuple[str, str]]":
        existing = filter(os.path.isdir, self.directories)
        return {(directory, name) for directory in existing for name in os.listdir(directory) if name.endswith(".pth")}

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "Any":
        # Libraries try many imports that fail. Looking again for each would slow their loading.
        if path is not None or not is_imported_by_job():
            return None
        new_files = self.list_path_files() - self.seen
        self.seen |= new_files
        for directory, file in sorted(new_files):
            site.addpackage(directory, file, None)
        importlib.invalidate_caches()
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        return next(filter(None, specs), None)


def is_imported_by_job() -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").lstrip("_").startswith(
        ("importlib", "frozen_importlib")
    ):
        frame = frame.f_back
    return bool(frame.f_code.co_filename.startswith(("<job ", "/workspace/")))


def install(after_import: "dict[str, Callable[[Any], None]]") -> None:
    sys.meta_path.insert(0, AfterImport(after_import))
    if not sys.flags.no_site:
        sys.meta_path.append(NewlyInstalled())
