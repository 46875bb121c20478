"""tensor2tensor's `data_generators.translate`, so that `translate.TranslateProblem` needs only a new import."""

from t2t_mrgan.data.problem import TranslateProblem

__all__ = ["TranslateProblem"]
