"""Invented reviews in Kaggle's layout."""

import pandas as pd


def kaggle_table(count=60):
    rows = range(count)
    columns = {
        "Id": [row + 1 for row in rows],
        "ProductId": "B000000001",
        "UserId": "U",
        "ProfileName": 'Pat "P", of Nowhere',
        "HelpfulnessNumerator": [max(0, row % 7 - 2) for row in rows],
        "HelpfulnessDenominator": 9,
        "Score": [row % 5 + 1 for row in rows],
        "Time": 1,
        "Summary": ["NA", "None", *(f"title {row}" for row in rows[2:])],
        "Text": [f'Review {row}: the café &amp; a "tea", to be fair.<br />More.' for row in rows],
    }
    return pd.DataFrame(columns).astype(str)


def write_kaggle(folder, table):
    table.to_csv(folder / "Reviews.csv", index=False)
    return folder / "Reviews.csv"


def examples_in(work):
    return pd.read_parquet(work / "dataset" / "source" / "examples.parquet")
