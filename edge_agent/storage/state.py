import contextlib
import fcntl
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from edge_agent.errors import ConfigError
from edge_agent.formats.identity import keeps_answers
from edge_agent.policy import Policy
from edge_agent.status.document import Status
from edge_agent.status.ledger import Ledger, Snapshot
from edge_agent.storage.replace import replace_file
from edge_agent.storage.store import DamagedError, Store
from edge_agent.system.logs import WarnOnce

log = logging.getLogger(__name__)

STATE_FILE, ANSWERS_FILE = "state.json", "answers.npz"
MAX_SET_ASIDE = 5
_PARTS = {"model": "the model, its labels or its preprocessing", "task": "the task"}


class Saved(msgspec.Struct):
    """The content of the state file."""

    identity: dict[str, str]
    """Fingerprints of what the learning depends on."""
    policies: dict[str, dict[str, Any]] = {}
    """Every policy that has run here: trying another one loses nothing."""
    ledger: Ledger = msgspec.field(default_factory=Ledger)
    status: dict[str, Any] = {}
    is_demo: bool | None = None
    """Whether the demo saved it. The first release did not say."""


def read_saved(store: Store) -> Saved | None:
    content = store.read()
    try:
        return None if content is None else msgspec.convert(content, Saved)
    except msgspec.ValidationError as error:
        raise DamagedError(f"{store.path} does not hold an agent's state") from error


class StateFolder:
    """The state folder: who may use it, what it holds, and whose learning that is."""

    def __init__(self, path: Path, identity: dict[str, str], *, is_demo: bool = False) -> None:
        self.path, self.identity, self._warn = path, identity, WarnOnce(__name__)
        try:
            path.mkdir(parents=True, exist_ok=True)
            # The folder itself is locked: that needs no free space, and ends with the process.
            self._lock = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise ConfigError(f"cannot use the state folder {path}: {error.strerror}") from error
        try:
            self._claim()
            self._store = Store(path / STATE_FILE)
            if is_demo:
                self._refuse_real_state(identity)
            self._saved = self._load(identity) or Saved(identity)
            self._saved.is_demo = is_demo
        except BaseException:
            self.close()
            raise
        self.budget_store = Store(path / "budget.json")
        self.ledger, self.waiting = self._saved.ledger, self._saved.status.get("waiting", 0)

    def restored(self, build: Callable[[], Policy]) -> Policy:
        policy = build()
        try:
            if policy.name in self._saved.policies:
                policy.restore(self._saved.policies[policy.name])
        except (ValueError, KeyError, TypeError) as error:
            log.warning("the state of %s is unusable (%s): starting afresh", policy.name, error)
            return build()
        return policy

    def save(self, snapshot: Snapshot, status: Status) -> bool:
        """Return whether it reached the disk."""
        saved = self._saved
        saved.policies[snapshot.ledger.period.policy] = snapshot.policy_state
        saved.ledger, saved.status = snapshot.ledger, msgspec.to_builtins(status)
        return self._store.write(msgspec.to_builtins(saved))

    def restore_answers(self, unpack: Callable[[bytes], None]) -> None:
        """Hand over the learner's file, if any. `unpack` raises ValueError to refuse it."""
        path = self.path / ANSWERS_FILE
        try:
            unpack(path.read_bytes())
        except FileNotFoundError:
            pass
        except PermissionError as error:
            raise ConfigError(f"cannot read {path}: run as the user who owns it") from error
        except (OSError, ValueError) as error:
            log.warning("the answers in %s are unusable (%s): learning afresh", path, error)

    def save_answers(self, content: bytes) -> bool:
        """Return whether they reached the disk. They describe samples, so they are private."""
        try:
            replace_file(self.path / ANSWERS_FILE, content, mode=0o640)
        except OSError as error:
            self._warn("cannot save the learned answers (%s): carrying on", error.strerror)
            return False
        self._warn.clear()
        return True

    def close(self) -> None:
        os.close(self._lock)

    def _claim(self) -> None:
        if not os.access(self.path, os.W_OK):
            raise ConfigError(f"cannot write to the state folder {self.path}: choose another")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"another agent is using the state folder {self.path}: give each its own"
            ) from None

    def _refuse_real_state(self, identity: dict[str, str]) -> None:
        with contextlib.suppress(DamagedError):
            saved = read_saved(self._store)
            if saved is None or (saved.identity == identity and saved.is_demo is not False):
                return
        raise ConfigError(
            f"with no model and no source this is the demo, and {self.path} holds a real agent's "
            "state: add --model and --source, or give the demo a state folder of its own"
        )

    def _load(self, identity: dict[str, str]) -> Saved | None:
        try:
            saved = read_saved(self._store)
        except DamagedError as error:
            self._set_aside(str(error))
            return None
        if saved and saved.identity == identity:
            return saved
        if saved:
            changed = [
                _PARTS[name] for name in _PARTS if saved.identity.get(name) != identity.get(name)
            ]
            self._set_aside(f"{' and '.join(changed) or 'the classes'} changed")
        return self._take_back(identity)

    def _take_back(self, identity: dict[str, str]) -> Saved | None:
        """A run with a mistaken setting must not cost a year of learning."""
        still_true = []
        for folder in reversed(self._folders_aside()):
            with contextlib.suppress(DamagedError, OSError):
                store = Store(folder / STATE_FILE)
                if (saved := read_saved(store)) and saved.identity == identity:
                    store.move_to(self.path, ANSWERS_FILE)
                    shutil.rmtree(folder, ignore_errors=True)
                    log.info("carrying on from the state set aside for this model and task")
                    return saved
                if saved and keeps_answers(saved.identity, identity):
                    still_true.append(folder / ANSWERS_FILE)
        # They are copied, so that the old state is whole if the new class was a mistake.
        with contextlib.suppress(OSError):
            is_wanted = still_true and not (self.path / ANSWERS_FILE).exists()
            if is_wanted and self.save_answers(still_true[0].read_bytes()):
                log.info("keeping the learned answers, since all their classes are still here")
        return None

    def _folders_aside(self) -> list[Path]:
        """Oldest first."""
        folders = [path for path in self.path.glob("set-aside.*") if path.suffix[1:].isdecimal()]
        return sorted(folders, key=_number)

    def _set_aside(self, why: str) -> None:
        older = self._folders_aside()
        folder = self.path / f"set-aside.{max(map(_number, older), default=0) + 1}"
        try:
            self._store.move_to(folder, ANSWERS_FILE)
        except OSError as error:
            log.warning("%s, and the old state cannot be set aside: %s", why, error.strerror)
            return
        log.warning("%s: starting afresh, with the old state set aside in %s", why, folder)
        for oldest in older[: 1 - MAX_SET_ASIDE]:
            shutil.rmtree(oldest, ignore_errors=True)


def _number(folder: Path) -> int:
    return int(folder.suffix[1:])
