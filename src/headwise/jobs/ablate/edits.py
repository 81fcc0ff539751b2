"""The head edit that takes a copy head's two jobs apart."""

from headwise.heads.edits import HeadEdit, HeadWeights, Site


class OnePath(HeadEdit):
    """An edit that reaches only a copy head's context vector, or only its copying."""

    def __init__(self, edit: HeadEdit, copying: bool) -> None:
        self.edit, self.reaches_context, self.reaches_copying = edit, not copying, copying

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        return self.edit(weights, site)
