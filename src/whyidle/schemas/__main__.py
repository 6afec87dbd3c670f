"""Writes the schemas anew from the structs."""

from pathlib import Path

from whyidle.schemas import generate

if __name__ == "__main__":
    for name, text in generate().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
