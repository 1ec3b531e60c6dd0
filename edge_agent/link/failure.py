MAYBE_THE_SAMPLE = ("timeout", "error", "malformed", "rejected")
"""The reasons for which a failure can be the sample's doing, and not the link's."""
# A proxy answers with these while its server is away.
_NOT_THE_SAMPLE = (404, 405, 407, 408)


class LinkError(Exception):
    """Why an offload gave no answer."""

    def __init__(
        self,
        reason: str,
        detail: str,
        *,
        retry_after_s: float | None = None,
        sent: bool = True,
        stale: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(detail)
        self.reason = reason
        """The word that the fallback's result carries."""
        self.retry_after_s = retry_after_s
        self.sent = sent
        """False where the request certainly never left the device."""
        self.stale = stale
        """The server had closed a kept-alive connection, so one more try is worth it."""
        self.status = status

    @property
    def is_final(self) -> bool:
        """Whether the link was there, so that asking again later would change nothing."""
        is_refused = self.reason == "rejected" and self.status not in _NOT_THE_SAMPLE
        return is_refused or self.reason == "budget"
