"""The pretrained models of a recipe, each loaded once, on first use."""

from collections.abc import Callable
from pkgutil import resolve_name
from threading import Lock
from typing import TYPE_CHECKING, Any

from vigat import plugins
from vigat.encoders.catalogue import get_model_spec
from vigat.settings import Recipe

if TYPE_CHECKING:
    from vigat.encoders.backbone import Backbone
    from vigat.encoders.detector import Detector
    from vigat.encoders.layout import LayoutEncoder
    from vigat.encoders.owlvit import OwlVitDetector
    from vigat.encoders.runtime import Runtime


class Pretrained:
    """A thread-safe container of lazily loaded models.

    A job that finds all its features in the cache loads no model, and imports no model library.
    """

    def __init__(self, recipe: Recipe, runtime: Runtime) -> None:
        self.recipe = recipe
        self.runtime = runtime
        self.loaded_models: dict[str, Any] = {}  # by the name of the property that returns each
        self._load_lock = Lock()

    def derive_for_recipe(self, recipe: Recipe) -> Pretrained:
        """Return a container for `recipe` that shares each loaded model whose settings are the same in both recipes."""
        if recipe == self.recipe:
            return self
        derived = Pretrained(recipe, self.runtime)
        derived.loaded_models = {
            name: model
            for name, model in list(self.loaded_models.items())  # a copy, since another thread may be loading
            if getattr(recipe, name, None) == getattr(self.recipe, name, None)
        }
        return derived

    @property
    def backbone(self) -> Backbone:
        return self._get_recipe_model("backbone")

    @property
    def second(self) -> Backbone:
        """The second backbone, which the `second` stream uses."""
        return self._get_recipe_model("second")

    @property
    def layout(self) -> LayoutEncoder:
        return self._get_recipe_model("layout")

    @property
    def detector(self) -> Detector:
        return self._get_recipe_model("detector")

    @property
    def open_vocabulary_detector(self) -> OwlVitDetector:
        return self._get_or_load_model(
            "open_vocabulary_detector", lambda: resolve_name("vigat.encoders.owlvit:OwlVitDetector")(self.runtime)
        )

    def _get_recipe_model(self, section: str) -> Any:
        """Return the model that the recipe's `section` configures."""
        settings = getattr(self.recipe, section)

        def load_model() -> Any:
            if plugins.is_import_path(settings.name):
                model_class = plugins.load_plugin(settings.name, settings.code)
            else:
                model_class = resolve_name(get_model_spec(settings).class_path)
            return model_class(settings, self.runtime)

        return self._get_or_load_model(section, load_model)

    def _get_or_load_model(self, name: str, load_model: Callable[[], Any]) -> Any:
        if name not in self.loaded_models:
            with self._load_lock:
                if name not in self.loaded_models:
                    self.loaded_models[name] = load_model()
        return self.loaded_models[name]
