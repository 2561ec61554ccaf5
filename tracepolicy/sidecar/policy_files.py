"""This module loads the sidecar's policies, and notices when one of their files changes.

A file that does not load keeps its last good version in force, and stops no other.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracepolicy.model.errors import Diagnostic, Place, PolicyError
from tracepolicy.policy import Policy, folders, load_enforceable, sets
from tracepolicy.policy.includes import locate
from tracepolicy.policy.texts import absolute
from tracepolicy.store.policies import StoredPolicy, last_good

Stamps = dict[Path, tuple[int, int, int] | None]


@dataclass(frozen=True)
class Failure:
    """A file or a folder that does not load."""

    reference: str
    error: PolicyError
    kept: dict[str, Policy]  # by path, the last good versions, which stay in force; none if it has never loaded


@dataclass(frozen=True)
class Loaded:
    """The policies that are to be in force, and the files that did not load."""

    policies: Sequence[Policy] = ()
    failures: Sequence[Failure] = ()

    @property
    def error(self) -> PolicyError:
        return PolicyError([diagnostic for each in self.failures for diagnostic in each.error.diagnostics])


class PolicyFiles:
    """The policies' own files and those that they include, as they were when they were last loaded."""

    def __init__(self, references: Sequence[str]) -> None:
        self._references, self.loaded = references, Loaded()
        self._good: dict[str, Policy] = {}  # the last version of each file that loaded, by its absolute path
        self._stamps_of: dict[str, Stamps] = {}  # of the files that each of those was loaded from
        self._parts: set[str] = set()  # the files that a policy includes, or once did
        self._loaded: Stamps = {}
        self._seen: Stamps = {}

    def remember(self, stored: Iterable[StoredPolicy], parts: set[str]) -> None:
        """Take the versions that a store last ran with as the last good ones, for the next `load`."""
        self._good, self._stamps_of = {}, {}
        self._parts |= parts
        for each in stored:
            if each.is_in_force and each.path:
                with suppress(PolicyError):
                    self._good[each.path] = last_good(each)

    def load(self) -> Loaded:
        """Load the policies, and watch their files from now on. One whose files are unchanged stays the same object."""
        watched = self._stamps(())
        files, failures = self._list()
        errors = self._changed_roles(files)
        files = {path: path for path in errors} | files
        stamps = {path: {each: _stamp(each) for each in folders.files_of(name)} for path, name in files.items()}
        loaded: dict[str, Policy] = {}
        for path, reference in (each for each in files.items() if each[0] not in errors):
            try:
                is_unchanged = path in self._good and self._stamps_of.get(path) == stamps[path]
                loaded[path] = self._good[path] if is_unchanged else self._load(reference)
            except PolicyError as error:
                errors[path] = error
        in_force = self._with_own_names(
            loaded, dict(each for failure in failures for each in failure.kept.items()), errors
        )
        included = {part for path, each in in_force.items() for part in each.source.texts.keys() - {path}}
        self._parts |= included
        for path, mistakes in errors.items():
            if path in included and path not in in_force and not folders.is_declared(Path(path)):
                continue  # it is still part of a last good version, whose own failure is the one to mend
            failures.append(Failure(files[path], mistakes, {path: in_force[path]} if path in in_force else {}))
        self._good, self._stamps_of = in_force, {path: stamps[path] for path in files if path not in errors}
        self._loaded = self._seen = watched | {path: stamp for each in stamps.values() for path, stamp in each.items()}
        self.loaded = Loaded(sets.in_order(in_force.values()), failures)
        return self.loaded

    def _list(self) -> tuple[dict[str, str], list[Failure]]:
        """Return the policies' files by their absolute paths, and the folders that are empty, unreadable or gone."""
        readable, failures = [], []
        for reference in self._references:
            inside = {
                path: each for path, each in self._good.items() if Path(absolute(reference)) in Path(path).parents
            }
            try:
                if inside or folders.is_folder(reference):
                    folders.yaml_files(Path(reference))
                readable.append(reference)
            except PolicyError as error:
                failures.append(Failure(reference, error, inside))
        return {_key(each): each for each in folders.policy_files(readable)}, failures

    def _changed_roles(self, files: dict[str, str]) -> dict[str, PolicyError]:
        """Return the files that another's edit would turn from a policy into a part, or from a part into a policy.

        Either would change what judges every service, so each keeps its role until it says otherwise itself.
        """
        given = set(map(_key, self._references))
        in_folders = {absolute(path) for path in self._stamps(())}
        changed = {}
        for path in sorted(in_folders - given):
            earlier = self._good.get(path)
            if earlier and path not in files and not earlier.applies_to and "name" not in earlier.source.document:
                changed[path] = _role_error(path, "another file now includes it, which would end it as a policy")
            elif not earlier and path in files and path in self._parts and not folders.is_declared(Path(path)):
                changed[path] = _role_error(path, "no file includes it any more, so it would judge every service")
        return changed

    def _load(self, reference: str) -> Policy:
        policy = load_enforceable(reference)
        return sets.named(policy) if sets.is_a_set(self._references) else policy

    def _with_own_names(
        self, loaded: dict[str, Policy], kept: dict[str, Policy], errors: dict[str, PolicyError]
    ) -> dict[str, Policy]:
        """Return the policies to put in force, and add to `errors` the files that take another's name.

        A name stays with the file that had it, so that a copy of one team's file cannot displace it.
        """
        in_force = kept | {path: self._good[path] for path in errors if path in self._good}
        had_it = {path for path, each in loaded.items() if path in self._good and self._good[path].name == each.name}
        for path in sorted(loaded, key=lambda path: (path not in had_it, path not in self._good)):
            try:
                in_force[path] = sets.require_own_name(loaded[path], in_force.values())
            except PolicyError as error:
                errors[path] = error
                if (earlier := self._good.get(path)) and all(each.name != earlier.name for each in in_force.values()):
                    in_force[path] = earlier
        return in_force

    def have_changed(self) -> bool:
        """Tell whether the files differ from those loaded, and are the same as at the last call.

        The second test waits for a writer to finish, since half of a file may be a valid policy.
        """
        before, self._seen = self._seen, self._stamps(self._loaded)
        return self._seen == before != self._loaded

    def _stamps(self, paths: Iterable[Path]) -> Stamps:
        """Stamp these files, and all that may be policies in the folders."""
        found = {*paths}
        for folder in filter(folders.is_folder, self._references):
            with suppress(PolicyError):
                found.update(folders.yaml_files(Path(folder)))
        return {path: _stamp(path) for path in found}


def _role_error(path: str, cause: str) -> PolicyError:
    hint = "give it a `name` to have it judge every service, or start its file's name with `_` to make it only a part"
    return PolicyError([Diagnostic(Place(path), "policy-or-part", cause, hint)])


def _key(reference: str) -> str:
    """Return the absolute path of a policy's file. That of a pack is the same as the store has."""
    with suppress(PolicyError):
        return absolute(locate(reference, Path(), Place(reference))[0])
    return reference


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
