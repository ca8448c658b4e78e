"""Decides from a rule's JSON as docs/rule-format.md says, with the standard library alone."""

import hashlib
from itertools import accumulate, product
from math import comb, exp, log


def uniform(key, seed=0):
    digest = hashlib.sha256(f"{seed}:{key}".encode()).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / 2**53


def first_beyond(probabilities, u):
    return next(at for at, total in enumerate(accumulate(probabilities)) if total > u)


def group_of(rule, group):
    if rule["groups"] is None:
        return 0
    return 0 if group is None else [str(name) for name in rule["groups"]].index(str(group))


def decide(rule, scores, u, group=None, quantities=None):
    """A class, a tuple of classes, "reject" or an action."""
    if rule["options"] == "subsets":
        option = {"classes": unlisted_set(rule, scores, u, group)}
    else:
        option = rule["options"][first_beyond(distribution(rule, scores, group, quantities), u)]
    if "action" in option or "name" in option:
        return option.get("action", option.get("name"))
    names = tuple(rule["classes"][at] for at in option["classes"])
    return "reject" if len(names) == len(rule["classes"]) else names if names[1:] else names[0]


def distribution(rule, scores, group=None, quantities=None):
    assert rule["format"] == "cpmlc decision rule" and rule["version"] <= 2
    total, g = sum(scores), group_of(rule, group)
    s = [score / total if total else 1 / len(scores) for score in scores]
    probabilities = [0.0] * len(rule["options"])
    for k, weight in enumerate(rule["weights"]):
        if rule.get("family") == "thresholds":
            probabilities[by_thresholds(rule["options"], rule["thresholds"][k][g], s)] += weight
            continue
        p = calibrated(rule["calibration"], s, g) if rule["calibrated"][k] else s
        factors = [quantities[each["name"]] / each["unit"] for each in rule.get("quantities", [])]
        masses = [factor * share for factor in [1, *factors] for share in p]
        costs = option_costs(rule["values"][k], rule["entries"][g], masses)
        probabilities[costs.index(min(costs))] += weight
    return probabilities


def calibrated(calibration, s, g):
    x = [log(score + calibration["floor"]) for score in s]
    z = [calibration["slope"] * own + b for own, b in zip(x, calibration["biases"][g], strict=True)]
    for own, row in zip(x, calibration.get("matrix", []), strict=False):
        z = [logit + own * entry for logit, entry in zip(z, row, strict=True)]
    odds = [exp(logit - max(z)) for logit in z]
    return [each / sum(odds) for each in odds]


def option_costs(values, entries, masses):
    table = [[values[entry] for entry in row] for row in entries]
    least = [min(column) for column in zip(*table, strict=True)]
    return [
        (1 + 1e-10 * o / len(table))
        * sum((cost - low) * mass for cost, low, mass in zip(row, least, masses, strict=True))
        for o, row in enumerate(table)
    ]


def by_thresholds(options, thresholds, s):
    reached = [c for c, t in enumerate(thresholds) if t is not None and s[c] >= t]
    top, everything = s.index(max(s)), list(range(len(s)))
    neutral = [o for o, x in enumerate(options) if x.get("classes", everything) == everything]
    sets = {tuple(x["classes"]) for x in options if "classes" in x}
    most = max(map(len, sets))
    if len(s) == 2:
        chosen = [1] if 1 in reached else [0] if 0 in reached or not neutral else None
    elif most > 1 and len(sets) == sum(comb(len(s), size + 1) for size in range(most)):
        chosen = thresholded_set(thresholds, s, most)
    else:
        chosen = [top] if top in reached or not neutral else None
    return neutral[0] if chosen is None else [x.get("classes") for x in options].index(chosen)


def ranked(values):
    return sorted(range(len(values)), key=lambda c: -values[c])


def thresholded_set(thresholds, s, most):
    top = ranked(s)[:most]
    return sorted(c for c in top if thresholds[c] is not None and s[c] >= thresholds[c]) or top[:1]


def unlisted_set(rule, scores, u, group):
    k, g, most = first_beyond(rule["weights"], u), group_of(rule, group), rule["max_size"]
    s = [score / sum(scores) for score in scores]
    if rule["family"] == "thresholds":
        return thresholded_set(rule["thresholds"][k][g], s, most)
    p = calibrated(rule["calibration"], s, g) if rule["calibrated"][k] else s
    (missed, held), (empty, filled) = (
        [[rule["values"][k][entry] for entry in row] for row in block]
        for block in rule["entries"][2 * g : 2 * g + 2]
    )
    worths, fee = [x - y for x, y in zip(missed, held, strict=True)], (filled[0] - empty[0]) / most
    values = [(w - 1e-10 * abs(w) * c / len(p) + 1e-150) * p[c] for c, w in enumerate(worths)]
    best = ranked(values)[:most]
    return sorted(c for c in best if values[c] > fee + 1e-10 * abs(fee) + 2e-150) or best[:1]


def label_set(rule, scores, u, obeys, group=None):
    """A truth value for each label, given a test of whether a set obeys the label rules."""
    assert rule["format"] == "cpmlc multilabel rule" and rule["version"] <= 2
    k, g = first_beyond(rule["weights"], u), group_of(rule, group)
    if rule.get("family") == "thresholds":
        gains = list(map(threshold_gain, scores, rule["thresholds"][k][g]))
    else:
        gains = []
        for at, p in enumerate(label_chances(rule["calibration"], scores, g)):
            off, on = option_costs(
                rule["values"][k], rule["entries"][g * len(scores) + at], [1 - p, p]
            )
            gains.append(off - on)
    valid = filter(obeys, product([False, True], repeat=len(scores)))
    return max(valid, key=lambda own: sum(x for x, on in zip(gains, own, strict=True) if on))


def logit(p):
    p = min(max(p, 1e-9), 1 - 1e-9)
    return log(p / (1 - p))


def threshold_gain(s, t):
    size = abs(logit(s) - logit(t)) + 1e-12 if t else 1e6
    return size if t is not None and s >= t else -size


def label_chances(calibration, scores, g):
    if calibration is None:
        return scores
    a = [logit(calibrated(x, [1 - s, s], g)[1]) for x, s in zip(calibration, scores, strict=True)]
    logits = [
        own + x["bias"] + sum(w * a[at] for at, w in zip(x["labels"], x["weights"], strict=True))
        for own, x in zip(a, calibration, strict=True)
    ]
    return [1 / (1 + exp(-each)) for each in logits]
