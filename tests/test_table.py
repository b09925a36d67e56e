from msmrc_jax.table import Table, title, with_interval


def test_a_table_prints_as_markdown_with_readable_names_and_one_decimal():
    rows = [
        {"metric": "rouge_l", **with_interval("value", 61.234, (59.96, 62.5))},
        {"metric": "bleu_4", **with_interval("value", 3.14159, None)},
        {"metric": "count", "value": 1200},
    ]
    assert str(Table(rows)).splitlines() == [
        "| Metric    | Value               |",
        "| --------- | ------------------- |",
        "| ROUGE-L   | 61.2 (60.0 to 62.5) |",
        "| BLEU-4    | 3.1                 |",
        "| Questions | 1200                |",
    ]


def test_a_setting_or_probability_keeps_its_digits():
    row = {"threshold": 0.25, "learning_rate": 3e-5, "bleu_1": 1e-9, "f1": None}
    assert str(Table([row])).splitlines()[2].replace(" ", "") == "|0.25|3e-05|0.0||"


def test_text_cannot_end_a_cell():
    table = Table([{"data": "a|b\n<i>"}])
    assert str(table).splitlines()[2] == r"| a\|b <i> |"
    assert "<i>" not in table._repr_html_()


def test_titles():
    assert title("gold_agreement_bleu_1") == "Gold agreement BLEU-1"
    assert title("answerability_auroc") == "Answerability AUROC"
