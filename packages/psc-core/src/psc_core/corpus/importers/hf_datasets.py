"""Data sets on the Hugging Face hub, or saved by `datasets`. That library loads them."""

from collections.abc import Iterator
from typing import Any

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError, unknown
from psc_core.base.missing_package import require_extra
from psc_core.corpus.columns import NESTED_COLUMNS
from psc_core.corpus.importer import Importer, Source
from psc_core.io.hub_paths import HubPath, is_hub_path
from psc_core.io.parquet import python_rows
from psc_core.io.table_reader import Row

_ROWS_AT_ONCE = 256
_MEDIA = ("Image", "Audio", "Video", "Pdf")


class Datasets(Importer):
    """Gives the rows of a data set as they are. Of several splits, each row names its own."""

    def recognises(self, source: Source) -> bool:
        path = source.path
        if is_hub_path(source.name) or (path.suffix == ".arrow" and path.is_file()):
            return True
        is_split = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
        return is_split or (path / "dataset_dict.json").is_file()

    def rows(self, source: Source) -> Iterator[Row]:
        require_extra("datasets", f"Reading the data set {source.name}", "psc-core[datasets]")
        splits = _from_hub(source.name) if is_hub_path(source.name) else _from_disk(source)
        if len(splits) > 1:
            source.remarks.append(
                f"The splits {', '.join(splits)} of the data set are read together, and psc makes "
                "its own. The label dataset_split says where a row was."
            )
        for split, dataset in splits.items():
            for row in _rows(dataset, source):
                if len(splits) > 1:
                    row["dataset_split"] = split
                    if row.get("id") is not None:  # Many data sets count anew in each split.
                        row["id"] = f"{split}/{row['id']}"
                yield row


def _from_disk(source: Source) -> dict[str, Any]:
    import datasets

    depends_on("path", source.name)
    if source.path.is_file():
        return {"": datasets.Dataset.from_file(source.name)}
    saved = datasets.load_from_disk(source.name)
    return dict(saved) if isinstance(saved, datasets.DatasetDict) else {"": saved}


def _from_hub(name: str) -> dict[str, Any]:
    import datasets

    path = HubPath.parse(name)
    address = f"hf://datasets/{path.repository}"  # A bare name could be that of a local folder.
    with path.loading():
        try:
            splits = datasets.load_dataset(address, path.config, revision=path.revision)
        except ValueError as error:
            if "config" not in str(error).lower():
                raise
            reason = " ".join(str(error).partition("Example of usage")[0].split())[:400]
            raise PscError(f"{name}: {reason}\nName one as in '{address}?config=NAME'.") from None
    if path.split is None:
        return dict(splits)
    if path.split not in splits:
        raise unknown("split", path.split, list(splits))
    return {path.split: splits[path.split]}


def _rows(dataset: Any, source: Source) -> Iterator[Row]:
    features = {name: type(feature).__name__ for name, feature in dataset.features.items()}
    media = [name for name, kind in features.items() if kind in _MEDIA]
    remark = f"psc reads only text, so the model does not see the column {', '.join(media)}."
    if media and remark not in source.remarks:
        source.remarks.append(remark)
    classes = [name for name, kind in features.items() if kind == "ClassLabel"]
    tables = dataset.remove_columns(media).with_format("arrow").iter(_ROWS_AT_ONCE)
    for table in tables:
        for row in python_rows(table, unpadded={source.column, *NESTED_COLUMNS}):
            for name in classes:
                is_labelled = row[name] is not None and row[name] >= 0
                row[name] = dataset.features[name].int2str(row[name]) if is_labelled else None
            yield row
