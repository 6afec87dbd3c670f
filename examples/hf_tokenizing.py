"""Hugging Face Trainer: fine-tunes MiniLM, with a collator that tokenizes long documents to keep their first lines.

whyidle run accelerate launch examples/hf_tokenizing.py [--fixed]
"""

import argparse
import random
import tempfile

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true")
fixed = parser.parse_args().fixed

set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
model.base_model.embeddings.requires_grad_(False)

words = sorted(word for word in tokenizer.get_vocab() if word.isalpha())
documents = [{"text": " ".join(random.choices(words, k=30_000)), "label": number % 2} for number in range(48)]


def collate(examples):
    # Truncation comes after tokenizing. A word is at least one token, so cutting the text first gives the same batch.
    texts = [" ".join(each["text"].split(maxsplit=TOKENS)[:TOKENS]) if fixed else each["text"] for each in examples]
    batch = tokenizer(texts, truncation=True, max_length=TOKENS, padding=True, return_tensors="pt")
    return {**batch, "labels": torch.tensor([each["label"] for each in examples])}


with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        output_dir=folder,
        max_steps=12,
        per_device_train_batch_size=2,
        remove_unused_columns=False,
        ddp_find_unused_parameters=False,
        save_strategy="no",
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
    )
    Trainer(model, arguments, data_collator=collate, train_dataset=documents).train()
