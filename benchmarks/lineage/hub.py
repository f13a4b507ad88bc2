"""One `hiddenprobe compare` on eleven models of the Hugging Face Hub, held against their model cards."""

import subprocess
import sys
import tempfile

import polars as pl

FAMILIES = [
    {"google-bert/bert-base-uncased", "distilbert/distilbert-base-uncased"},
    {"google-bert/bert-base-cased", "distilbert/distilbert-base-cased-distilled-squad"},
    {"sentence-transformers/all-MiniLM-L12-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"},
    {"microsoft/resnet-50", "timm/resnet50.a1_in1k"},  # one network in two formats
    *({name} for name in ("google-t5/t5-small", "google/flan-t5-small", "openai/whisper-tiny")),
]


def main() -> None:
    names = [name for family in FAMILIES for name in sorted(family)]
    with tempfile.TemporaryDirectory() as output:
        subprocess.run([sys.executable, "-m", "pipeline", "compare", *names, "--output", output], check=True)
        table = pl.read_parquet(f"{output}/networks.parquet")
    groups = table.group_by(pl.coalesce(pl.col("family").cast(str), "file").alias("key")).agg("file")
    found = [set(files) for files in groups["file"]]
    print(f"{sum(family in found for family in FAMILIES)} of {len(FAMILIES)} families are right.")
    print("Stronger claims:", table.filter(pl.col("relation") != "related").select("file", "relation").rows())


if __name__ == "__main__":
    main()
