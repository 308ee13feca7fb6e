"""What the user can ask of a format."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent.profile.model import Profile
    from agent.profile.view import View

GROUPINGS = ("function", "line", "module", "library", "image", "task", "process")


@dataclass(frozen=True)
class Options:
    idle: bool = False
    """Show idle samples, under the root frame `[idle]`."""
    lines: bool = False
    """Give each source line and inlined call a frame of its own."""
    raw_frames: bool = False
    """Keep the runtime's glue, and Lwt's resolution frames apart."""
    charge_callers: bool = False
    """Count C, Stdlib and Lwt as the OCaml function that called them."""
    awaited: bool = False
    """Await stacks were asked for. Whoever loads the profile turns it to them."""
    verbose: bool = False
    """Give every figure about sampling, and not only those that need attention."""
    # The rest shape the tables of `text` and `json`.
    by: str = "function"
    sort: str = "self"
    limit: int | None = None
    """The number of rows. 0 is all of them, and None the format's own choice."""
    callers: str | None = None
    callees: str | None = None

    @property
    def lists_stacks(self) -> bool:
        """Whether tasks are listed by stack, since nothing asks for a table of functions."""
        return (self.by, self.sort, self.callers, self.callees) == ("function", "self", None, None)

    def table_view(self, profile: "Profile") -> "View":
        """Tables name each of Lwt's functions."""
        if self.by == "process":
            from agent.profile.linux import process_view

            return process_view(profile, self.idle)
        lines = self.by == "line" or (self.lines and self.by == "function")
        return replace(self, lines=lines).view(profile, fold_lwt=False)

    def view(self, profile: "Profile", fold_lwt: bool = True) -> "View":
        from agent.profile.view import build_view

        return build_view(
            profile, self.idle, self.lines, self.raw_frames, self.charge_callers, fold_lwt
        )
