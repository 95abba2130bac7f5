"""Chats with the columns of examples/chats.jsonl, in the tiny models' words."""

from support import tiny
from support.tables import write_jsonl


def write_chats(path):
    rows = []
    for number in range(40):
        openings = [" ".join(text.split()[:3]) for text in tiny.paragraphs(number, 2)]
        response = " ".join(f"{opening.capitalize()}." for opening in openings)
        messages = [
            {"role": "user", "content": f"Write {number}"},
            {"role": "assistant", "content": response},
        ]
        form = "essay" if number % 2 else "letter"
        rows.append({"id": f"chat{number}", "form": form, "messages": messages})
    write_jsonl(path, rows)


def prepare_notebook(folder):
    """Give the example notebook its chats and a model with layer 20, in a folder of `tiny_hub`."""
    write_chats(folder / "chats.jsonl")
    (folder / tiny.SMOLLM2).unlink()
    tiny.save_model(folder / tiny.SMOLLM2, num_hidden_layers=21)
