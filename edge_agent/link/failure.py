MAYBE_THE_SAMPLE = ("timeout", "error", "malformed")
"""The reasons for which a failure can be the sample's doing, and not the link's."""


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
    ) -> None:
        super().__init__(detail)
        self.reason = reason
        """The word that the fallback's result carries."""
        self.retry_after_s = retry_after_s
        self.sent = sent
        """False where the request certainly never left the device."""
        self.stale = stale
        """The server had closed a kept-alive connection, so one more try is worth it."""
