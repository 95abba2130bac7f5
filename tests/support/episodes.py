"""Made-up episodes of an agent, and tiny models with real chat templates to read them."""

from support import real_templates, tiny

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Look up a {name}.",
            "parameters": {"type": "object", "properties": {"day": {"type": "integer"}}},
        },
    }
    for name in ("berth", "tide")
]


def call(name, day=1):
    function = {"name": name, "arguments": {"day": day}}
    return {"id": f"{name[:4]}{day:05}", "type": "function", "function": function}


def exchange(name, day, words=""):
    """A response that calls a tool, and the tool's result."""
    made = call(name, day)
    thinks = {"reasoning_content": f"Hm, day {day}."}
    return [
        {"role": "assistant", "content": words, "tool_calls": [made], **thinks},
        {
            "role": "tool",
            "content": f"High on day {day}.",
            "tool_call_id": made["id"],
            "name": name,
        },
    ]


def episode(number, tasks, system="Be brief."):
    """Each task is a request, a call with its result, and an answer."""
    messages = [{"role": "system", "content": system}]
    for task in range(tasks):
        day = 100 * number + task
        messages.append({"role": "user", "content": f"What of day {day}?"})
        messages += exchange(("berth", "tide")[(number + task) % 2], day, "Let me look.")
        messages.append({"role": "assistant", "content": "High.", "reasoning_content": "So high."})
    return messages


def save_model(folder, template):
    """A tiny random Llama with one of trl's templates."""
    words = real_templates.tokenizer(template)
    tiny.save_model(folder, vocab_size=len(words), max_position_embeddings=8192)
    words.save_pretrained(folder)
    return str(folder)
