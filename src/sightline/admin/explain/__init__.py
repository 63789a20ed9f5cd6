"""`explain`: why a user does or does not find a document.

A real search decides the outcome. The reasons come from running the same code again with part of
the declaration or of the query removed.
"""

from sightline.admin.explain.explanation import Explanation as Explanation
from sightline.admin.explain.report import explain_document as explain_document
