from attnbench.operators.softmax.peers import flex


def prepare(case, q, k, v, **given):
    return flex.prepare(case, q, k.nan_to_num(), v.nan_to_num(), compiled=False, **given)
