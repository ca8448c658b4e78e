"""What the estimators share: their tags, and the routing of ``fit``'s parameters."""

from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted, validate_data

from cpmlc.errors import InputError


class Wrapper(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that hands its features to ``estimator`` as they come."""

    estimator: Any

    def get_metadata_routing(self) -> MetadataRouter:
        """Where the parameters of ``fit`` go, if scikit-learn's metadata routing is on."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        return tags

    def _check_features(self, X: Any) -> None:
        """Whether this is fitted, and to features like these. The estimator checks their values."""
        check_is_fitted(self)
        if hasattr(self, "n_features_in_") and getattr(X, "ndim", 2) == 1:
            raise InputError("X must be rows × features. Reshape your data: X[None] is one row.")
        validate_data(self, X, reset=False, skip_check_array=True)

    def _fit_params(self, params: dict[str, Any]) -> dict[str, Any]:
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", **params).estimator.fit
        return params


class MultilabelWrapper(Wrapper):
    """A `Wrapper` that predicts label sets."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
