"""The model behind a server: `generator` sends it token ids, and `chat` sends it messages.

Only `model` imports torch, so a chat needs none.
"""
