"""The input of OpenAI's Batch API together with its output, which has no prompts of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError
from psc_core.corpus.columns import MODEL_COLUMN
from psc_core.corpus.importer import Importer, Source, as_labels
from psc_core.corpus.importers.item_ids import ItemIds
from psc_core.corpus.transcripts import read_entries, read_messages
from psc_core.corpus.writers import as_given
from psc_core.io.spool import Spool
from psc_core.io.table_reader import Row, first_row, read_rows

_SUFFIXES = (".jsonl", ".jsonl.gz")
_INPUT_COLUMNS = ("custom_id", "body")
_OWN_TEXT = ("messages", "completion")


class OpenAiBatch(Importer):
    """Joins requests and responses by `custom_id`. Naming either file, or their folder, will do."""

    def recognises(self, source: Source) -> bool:
        return bool(_batch_files(source.files(*_SUFFIXES)))

    def rows(self, source: Source) -> Iterator[Row]:
        named_by_folder = defaultdict(list)
        for path in _batch_files(source.files(*_SUFFIXES)):
            named_by_folder[path.parent].append(path)
        ids = ItemIds()
        for named in named_by_folder.values():
            if source.prompts:
                yield from _prompts(named, ids)
            else:
                yield from _transcripts(*_pair(named), ids, source)


def _is_input(path: Path) -> bool:
    row = first_row(path)
    return "custom_id" in row and isinstance(row.get("body"), dict)


def _is_output(path: Path) -> bool:
    row = first_row(path)
    if "custom_id" not in row or "response" not in row:
        return False
    if row["response"] is None:
        return isinstance(row.get("error"), dict)
    return isinstance(row["response"], dict) and "body" in row["response"]


def _batch_files(paths: list[Path]) -> list[Path]:
    """Return the inputs and the outputs. A table that has its own transcripts is neither."""
    others = [path for path in paths if first_row(path).keys().isdisjoint(_OWN_TEXT)]
    return [path for path in others if _is_input(path) or _is_output(path)]


def _custom_ids(path: Path) -> set[str]:
    return {str(row["custom_id"]) for _, row in read_rows(path, ["custom_id"])}


def _pair(named: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the inputs and the outputs, of which some are named and the rest lie beside them."""
    folder = named[0].parent
    siblings = [path for path in sorted(folder.glob("[!.]*")) if path.name.endswith(_SUFFIXES)]
    ids_of = {path: _custom_ids(path) for path in _batch_files(sorted({*named, *siblings}))}
    for path in ids_of:
        depends_on("path", str(path))
    wanted = set().union(*(ids_of[path] for path in named))
    related = [path for path in ids_of if not ids_of[path].isdisjoint(wanted)]
    inputs = list(filter(_is_input, named)) or list(filter(_is_input, related))
    outputs = list(filter(_is_output, named)) or list(filter(_is_output, related))
    if not inputs or not outputs:
        has, lacks = ("requests", "output") if inputs else ("responses", "input")
        raise PscError(
            f"{named[0]} has a batch's {has}, but no file in its folder has the {lacks} with the "
            "same custom_id.\nPut the batch's input and output into one folder."
        )
    rivals = list(filter(_is_input, related))
    askers = Counter(custom_id for path in rivals for custom_id in ids_of[path])
    [(commonest, count)] = askers.most_common(1)
    if count > 1:
        sharing = " and ".join(path.name for path in rivals if commonest in ids_of[path])
        raise PscError(
            f"{sharing} each have the custom_id {commonest!r}, so a response could be to either."
            "\nPut each batch's input and output into a folder of their own."
        )
    for path in outputs:
        unknown = ids_of[path] - askers.keys()
        if unknown:
            raise PscError(
                f"{path} answers {min(unknown)!r}, which {inputs[0].name} does not ask, so they "
                "may be of different batches.\nPut each batch's files into a folder of their own."
            )
    return inputs, outputs


def _requests(inputs: list[Path]) -> Iterator[tuple[str, Row, Row]]:
    """Yield each request's `custom_id`, its body, and the columns of its prompt."""
    for path in inputs:
        seen = set()
        for number, request in read_rows(path, _INPUT_COLUMNS):
            custom_id = str(request["custom_id"])
            try:
                if custom_id in seen:
                    raise ValueError(f"an earlier row has the custom_id {custom_id!r} too")
                seen.add(custom_id)
                columns = _prompt_columns(request)
            except ValueError as error:
                raise PscError(f"{path}, row {number}: {error}.") from None
            yield custom_id, request["body"], columns


def _prompt_columns(request: Row) -> Row:
    body = request["body"] if isinstance(request["body"], dict) else {}
    endpoint = str(request.get("url"))
    if body.get("previous_response_id") or body.get("conversation"):
        raise ValueError("the request goes on from a conversation that only the server holds")
    if isinstance(body.get("prompt"), str):
        return {"prompt": body["prompt"], "templated": True}
    entries = body.get("input") if endpoint.endswith("responses") else body.get("messages")
    if entries is None:
        raise ValueError(f"the request to {endpoint} has no messages, and no prompt that is a text")
    if isinstance(entries, str):
        entries = [{"role": "user", "content": entries}]
    messages = read_messages(read_entries(entries))
    if body.get("instructions"):
        messages.insert(0, {"role": "system", "content": body["instructions"]})
    return {
        "messages": messages,
        "tools": body.get("tools") or body.get("functions"),
        "template_options": body.get("chat_template_kwargs"),
    }


def _prompts(named: list[Path], ids: ItemIds) -> Iterator[Row]:
    inputs = [path for path in named if _is_input(path)] or _pair(named)[0]
    for custom_id, body, columns in _requests(inputs):
        row = {"id": ids.unique(ids.stem("", custom_id, columns)), **columns}
        yield _with_labels(row, custom_id, body)


def _transcripts(
    inputs: list[Path], outputs: list[Path], ids: ItemIds, source: Source
) -> Iterator[Row]:
    """Yield a row for each response, in the order of the requests."""
    bodies = Spool[Row]()
    places: dict[str, list[int]] = defaultdict(list)
    seen = set()
    for path in outputs:
        for _, result in read_rows(path, ["custom_id"]):
            body = _successful_body(result)
            key = (result["custom_id"], body.get("id"))  # The same in a copy of the file.
            if body and key not in seen:
                seen.add(key)
                places[str(result["custom_id"])].append(len(bodies))
                bodies.append(body)
    if not places:
        raise PscError(f"Every request in {outputs[0]} failed, so it holds no response.")

    total = 0
    for custom_id, request, prompt in _requests(inputs):
        total += 1
        stem = ids.stem("", custom_id, prompt)
        for place in places.get(custom_id, ()):
            body = bodies[place]
            for number, response in enumerate(_responses(body, prompt), 1):
                row: Row = {"id": ids.of_response(stem, number)}
                row |= prompt | response | {MODEL_COLUMN: body.get("model") or request.get("model")}
                yield _with_labels(row, custom_id, request)
    if len(places) < total:
        source.remarks.append(
            f"{total - len(places):,} of the {total:,} requests in {inputs[0].name} failed or have "
            "no response, and are left out."
        )


def _successful_body(result: Row) -> Row:
    """Return the body of a response, or nothing if the request failed."""
    response = result.get("response")
    if result.get("error") or not isinstance(response, dict):
        return {}
    body = response.get("body")
    if response.get("status_code", 200) != 200 or not isinstance(body, dict) or body.get("error"):
        return {}
    return body


def _responses(body: Row, prompt: Row) -> Iterator[Row]:
    """Yield the columns of each response in a body, from any of the three endpoints."""
    history = [as_given(message) for message in prompt.get("messages", ())]
    if "output" in body:
        reason = (body.get("incomplete_details") or {}).get("reason")
        empty = [{"role": "assistant", "content": ""}]
        yield {"messages": history + (body["output"] or empty), "finish_reason": reason}
    for choice in body.get("choices") or ():
        ending = {"finish_reason": choice.get("finish_reason")}
        if "message" in choice:
            yield {"messages": [*history, choice["message"]], **ending}
        else:
            yield {"completion": choice.get("text"), **ending}


def _with_labels(row: Row, custom_id: str, body: Row) -> Row:
    metadata: Any = body.get("metadata")
    row = row | {"custom_id": custom_id}
    return row | as_labels(metadata if isinstance(metadata, dict) else {}, row)
