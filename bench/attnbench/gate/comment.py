"""Keeps one comment on a GitHub pull request up to date."""

import json
import os
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import count
from typing import Any, Self
from urllib.request import Request, urlopen

from attnbench.core.errors import AttnbenchError, UsageError
from attnbench.gate.reports.markdown import MARKER

VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN")
PAGE_SIZE = 100
TIMEOUT = 30.0


class CommentFailed(AttnbenchError):
    pass


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    issues_url: str
    number: int
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls, number: int) -> Self:
        if missing := [name for name in VARIABLES if not os.environ.get(name)]:
            raise UsageError(f"--comment needs {', '.join(missing)} in the environment")
        api, repository, token = (os.environ[name].strip() for name in VARIABLES)
        return cls(issues_url=f"{api}/repos/{repository}/issues", number=number, token=token)

    def comment(self, markdown: str) -> None:
        try:
            if ours := self._our_comment():
                self._call("PATCH", f"comments/{ours}", {"body": markdown})
            else:
                self._call("POST", f"{self.number}/comments", {"body": markdown})
        except (OSError, HTTPException, ValueError) as error:
            raise CommentFailed(
                f"could not comment on pull request {self.number}: {error}. The token needs "
                "`pull-requests: write`, which GitHub withholds from a fork's pull request"
            ) from None

    def _our_comment(self) -> int | None:
        for page in count(1):
            comments = self._call("GET", f"{self.number}/comments?per_page={PAGE_SIZE}&page={page}")
            for comment in comments:
                # Someone who quotes the report has the marker too, but not at the start.
                if (comment.get("body") or "").startswith(MARKER):
                    return int(comment["id"])
            if len(comments) < PAGE_SIZE:
                break
        return None

    def _call(self, method: str, path: str, body: object = None) -> Any:
        request = Request(
            f"{self.issues_url}/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Accept": "application/vnd.github+json", "Content-Type": "application/json"},
        )
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        with urlopen(request, timeout=TIMEOUT) as response:
            return json.load(response)
