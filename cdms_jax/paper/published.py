"""The figures of arXiv:2404.10971, under the keys (analysis, features, model, quantity) of results.csv."""

PUBLISHED = {
    ("data", "", "", "model-learning events"): 5636,
    ("data", "", "", "held-out events"): 1515,
    ("analytic", "PCr20", "sinh", "held-out RMSE (mm)"): 2.125,
    ("analytic", "PCr30-PAr30", "sinh", "held-out RMSE (mm)"): 2.125,
    ("linear", "timing", "lasso", "zero coefficients"): 35,  # given as 33 to 37
    ("importance", "timing", "pruned", "validation RMSE (mm)"): 1.24,
    ("importance", "timing", "pruned", "held-out RMSE (mm)"): 1.32,
    ("importance", "timing", "pruned", "features of zero importance"): 35,
    **{
        ("networks", "reduced", model, f"{part} RMSE (mm)"): value
        for model, values in {
            "dnn2": (1.530, 1.533, 1.741),
            "dnn5": (1.723, 1.857, 5.179),
            "dnn10": (3.200, 3.202, 7.072),
        }.items()
        for part, value in zip(("training", "validation", "held-out"), values, strict=True)
    },
    ("default", "timing", "pruned", "held-out RMSE (mm)"): 1.32,
}
