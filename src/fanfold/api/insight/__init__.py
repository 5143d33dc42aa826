"""What is shown of a run. Every run imports this for its outline, so the pages' part stays apart, in `pages`."""

from fanfold.api.insight.notebook import notebook_html
from fanfold.plan.outline import outline

__all__ = ["notebook_html", "outline"]
