"""Declares the MODEL argument and resolves it to a model file or a registered name."""

import os
from typing import TYPE_CHECKING, Any

import click

from topclass.errors import InputError, NotFoundError
from topclass_app.cli.options.common import combine_decorators

if TYPE_CHECKING:
    from topclass.models.model import Model
    from topclass_app.collection.protocol import Collection


def _parse_class_label(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        labels = tuple(... if token == "rest" else int(token) for token in text.split(","))
    except ValueError:
        raise click.BadParameter("a LIBSVM label is an integer; write 3, 3,5 or 3,rest") from None
    return labels[0] if len(labels) == 1 else labels


class_option = click.option(
    "--class",
    "class_label",
    metavar="LABEL",
    callback=_parse_class_label,
    help="LIBSVM: the class to rank by. With many classes, LABEL,OTHER or LABEL,rest.",
)
model_argument = combine_decorators(click.argument("model_name", metavar="MODEL"), class_option)


async def resolve_model(collection: Collection, model_name: str, class_label: Any) -> Model | str:
    """Return the model in the file `model_name` or, if there is no such file, the registered name itself.

    Raises:
        NotFoundError: `model_name` is neither a file nor registered in `collection`.
        InputError: `class_label` is given with a registered model.
    """
    if os.path.exists(model_name) and not os.path.isdir(model_name):
        from topclass.model_io.loader import load_model

        # A LIBSVM file does not record the number of features.
        width = None if model_name.endswith(".json") else (await collection.status())["width"]
        return load_model(model_name, label=class_label, width=width)
    if model_name not in (registered_names := await collection.models()):
        remedy = "create one with topclass train"
        if registered_names:
            remedy = f"the registered ones are {', '.join(registered_names):.400}"
        raise NotFoundError(f"{model_name!r} is neither a model file nor a registered model; {remedy}")
    if class_label is not None:
        raise InputError("a registered model already ranks by one class; omit --class")
    return model_name
