"""What is checked before a model is saved."""

from pathlib import Path

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.models.summarizer import Trainable
from headwise.models.weights import check_finite


def folder_to_save_in(summarizer: Trainable, folder: str | Path) -> Path:
    """Make the folder, unless what would be saved there is not the model as it runs."""
    folder = Path(folder)
    if edited := summarizer.edited_heads():
        raise HeadwiseError(
            f"{summarizer.name} cannot be saved while {edited[0]} is edited: an edit changes no weights, "
            "so the unedited model would be written. Save outside `edited`, and apply the edits again after loading."
        )
    check_finite(summarizer.model, summarizer.name)
    if (config := folder / "config.json").is_file():
        earlier = read_json(config)
        if not isinstance(earlier, dict) or earlier.get("model_type") != summarizer.model.config.model_type:
            raise HeadwiseError(f"{folder} holds the config.json of something else. Save to a new or empty folder.")
        say(f"Warning: replacing the model in {folder}. Other files there stay, and a training.json still applies.")
    try:
        folder.mkdir(parents=True, exist_ok=True)  # given a file's path, transformers logs a line and writes nothing
    except OSError as error:
        raise HeadwiseError(f"{folder} cannot be made a folder: {error.strerror}. Name another place.") from None
    return folder
