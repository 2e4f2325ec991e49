"""Downloads from the Hugging Face Hub, at one commit."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import constants, errors

from data_pipelines.errors import UserError

# `pathlib.Path` reduces the two slashes to one.
_REFERENCE = re.compile(r"hf://?(?P<repository>[^/@\s]+/[^/@\s]+)(@(?P<revision>\w[\w./-]*))?")
# The HTTP client raises OverflowError for a timeout above 2**31 milliseconds.
_MAX_TIMEOUT_SECONDS = 2_000_000


@dataclasses.dataclass(frozen=True)
class HubSnapshot:
    """The files of a model at one commit.

    Attributes:
        name: The reference as the user wrote it.
    """

    name: str
    repository: str
    commit: str

    @property
    def reference(self) -> str:
        return f"hf://{self.repository}@{self.commit}"

    def fetch_file(self, file_name: str) -> Path | None:
        """Returns the cached file, downloading it if necessary, or None if the model has none."""
        with _translate_errors(self.name), contextlib.suppress(errors.RemoteEntryNotFoundError):
            return Path(
                huggingface_hub.hf_hub_download(self.repository, file_name, revision=self.commit)
            )
        return None


def resolve_reference(reference: str) -> HubSnapshot:
    """Resolves `hf://OWNER/NAME[@REVISION]` to a commit. Offline, it uses the cache."""
    match = _REFERENCE.fullmatch(reference)
    if match is None or ".." in reference:
        raise _create_syntax_error(reference)
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    with _translate_errors(reference):
        api = huggingface_hub.HfApi()
        revision = api.resolve_revision(match["repository"], revision=match["revision"])
    return HubSnapshot(reference, match["repository"], revision.resolved)


def has_cached_file(reference: str, file_name: str) -> bool:
    """Whether `reference` names a commit whose file is in the cache. It uses no network."""
    match = _REFERENCE.fullmatch(reference)
    if match is None or not re.fullmatch("[0-9a-f]{40}", commit := match["revision"] or ""):
        return False
    with _translate_errors(reference):
        path = huggingface_hub.try_to_load_from_cache(
            match["repository"], file_name, revision=commit
        )
    return isinstance(path, str)


def _create_syntax_error(reference: str) -> UserError:
    return UserError(
        f"{reference!r} is not a valid model reference. Expected hf://OWNER/NAME or"
        " hf://OWNER/NAME@REVISION, such as hf://facebook/dinov2-small."
    )


@contextlib.contextmanager
def _translate_errors(reference: str) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError as error:
        raise _create_syntax_error(reference) from error
    except errors.GatedRepoError as error:
        raise UserError(
            f"The model {reference!r} is gated. Accept its terms on the Hub, and set HF_TOKEN."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UserError(
            f"The model {reference!r} was not found on the Hub. Check its name, or set HF_TOKEN if"
            " it is private."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(
            f"The revision of {reference!r} was not found on the Hub. Use a branch, tag or commit"
            " of that model."
        ) from error
    except (errors.RevisionResolutionError, httpx2.HTTPError, OSError) as error:
        raise UserError(
            f"Cannot download {reference!r}, which is not in the cache: {_describe_cause(error)}."
            " Try again when that is fixed, or use a local directory with the model's files."
        ) from error


def _describe_cause(error: BaseException) -> str:
    if huggingface_hub.is_offline_mode():
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, errors.RevisionResolutionError | errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    endpoint = constants.ENDPOINT
    if isinstance(error, errors.HfHubHTTPError):
        return f"{endpoint} responded with HTTP status {error.response.status_code}"
    message = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    if isinstance(error, httpx2.HTTPError):
        return f"the network connection to {endpoint} failed ({message})"
    return message
