"""Resolution of CSV image names, such as `cat 1`, `cat 1.JPG` or `C:\\pets\\train\\cat 1.jpg`, to files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from layerspectra.data.image_directory import TEST_NAMES, TRAIN_NAMES, normalize_name

SPLIT_ALIASES = dict.fromkeys(TRAIN_NAMES, "train") | {
    name: "val" if "val" in name else "test" for name in TEST_NAMES
}


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lowercase words, at non-letters and camel-case boundaries."""
    return [token.lower() for token in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def infer_split(name: str) -> str | None:
    """Return the split in a name such as `trainLabels.csv` or `test_images`, if it has exactly one."""
    splits = {SPLIT_ALIASES[token] for token in tokenize_name(name) if token in SPLIT_ALIASES}
    return splits.pop() if len(splits) == 1 else None


class ImagePathResolver:
    """Case-insensitive index of `files` by path and by path suffix, with and without the extension."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.relative_paths = {file: normalize_name(file.removeprefix(f"{root}/")) for file in files}
        self._files_by_path: dict[str, list[str]] = defaultdict(list)
        self._files_by_suffix: dict[str, list[str]] = defaultdict(list)
        for file, path in self.relative_paths.items():
            for key in {path.casefold(), re.sub(r"\.[^./]*$", "", path.casefold())}:
                self._files_by_path[key].append(file)
                for suffix in _list_path_suffixes(key):
                    self._files_by_suffix[suffix].append(file)

    def find_matches(self, image_name: str) -> list[str]:
        """Return the files whose path ends with `image_name`, or else those whose path is its suffix.

        The second case resolves an absolute path from another machine.
        """
        key = _normalize_path(image_name).casefold()
        if key in self._files_by_suffix:
            return self._files_by_suffix[key]
        for suffix in _list_path_suffixes(key):
            if suffix in self._files_by_path:
                return self._files_by_path[suffix]
        return []

    def find_best_matches(self, image_name: str, csv_directory: str, split: str | None) -> list[str]:
        """Disambiguate the matches by `csv_directory`, then by `split`, then by case."""
        matches, path = self.find_matches(image_name), _normalize_path(image_name)
        if split == "train":  # never substitute a test image for a missing training image of the same name
            matches = [file for file in matches if self.get_split(file) != "test" or "/" in path]
        for predicate in (
            lambda file: self.relative_paths[file].startswith(csv_directory),
            lambda file: split and self.get_split(file) == split,
            lambda file: path in self.relative_paths[file],
        ):
            if len(matches) > 1:
                matches = list(filter(predicate, matches)) or matches
        return matches

    def get_split(self, file: str) -> str | None:
        """Return the split of the topmost parent directory that names one."""
        return next(filter(None, map(infer_split, self.relative_paths[file].split("/")[:-1])), None)


def _normalize_path(image_name: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", image_name) if part not in ("", ".", ".."))


def _list_path_suffixes(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
