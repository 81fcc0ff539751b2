"""A summary with the tokens that the search wrote. Splitting its text again need not give the same ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    text: str
    ids: tuple[int, ...] | None = None  # without the start token. None for a given text, or where the text is enough.
    vocabulary: str | None = None  # a digest of the one that the ids belong to: any other model reads the text

    @classmethod
    def of(cls, given: "str | Summary") -> "Summary":
        return given if isinstance(given, Summary) else given.summary if isinstance(given, SummaryText) else cls(given)

    @property
    def forced(self) -> "str | Summary":
        """Without ids it is only its text, which is all that a model written for an earlier release takes."""
        return self.text if self.ids is None else self


class SummaryText(str):
    """What `summarize` gives its callers, who expect a string and may hand it back to `attend` or `log_probs`."""

    summary: Summary

    @classmethod
    def of(cls, summary: Summary) -> "SummaryText":
        text = cls(summary.text)
        text.summary = summary
        return text
