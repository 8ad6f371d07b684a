"""The shape of the config file: llm-d's, with shorter ways to write it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from payload_processor.api.parameters import Duration, Parameters

DEFAULT_CONFIG = """\
plugins:
- type: body-field-to-header
  parameters: {fieldName: model, headerName: X-Gateway-Model-Name}
- type: base-model-to-header
"""


class _Section(Parameters):
    model_config = ConfigDict(validate_by_name=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        """A key whose entries are all commented out reads as null."""
        known = {field.alias for field in cls.model_fields.values()}
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in known}
        return data


class FullReference(_Section):
    plugin_ref: str
    weight: float | None = Field(default=None, allow_inf_nan=False)


Reference = Annotated[
    FullReference,
    BeforeValidator(
        lambda value: {"pluginRef": value} if isinstance(value, str) else value,
        json_schema_input_type=FullReference | str,
    ),
]


class Declaration(_Section):
    type: str = Field(min_length=1)
    """A registered type, or module:Class."""
    name: str = ""
    """How references name this plugin. Defaults to its type."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    on_error: Literal["fail", "skip"] = "fail"
    """What a crash or a time-out of this plugin means: the request fails, or goes on without the plugin."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """How long one call of one of its hooks may take."""


class Directions(_Section):
    request: list[Reference] = Field(default_factory=list)
    response: list[Reference] = Field(default_factory=list)


class FullStage(_Section):
    plugins: list[Reference] = Field(default_factory=list)


Stage = Annotated[
    FullStage,
    BeforeValidator(
        lambda value: {"plugins": value} if isinstance(value, list) else value,
        json_schema_input_type=FullStage | list[Reference],
    ),
]


class ProfileSection(_Section):
    name: str = Field(min_length=1)
    plugins: Annotated[
        Directions,
        BeforeValidator(
            lambda value: {"request": value} if isinstance(value, list) else value,
            json_schema_input_type=Directions | list[Reference],
        ),
    ] = Field(default_factory=Directions)
    """One list runs in its order for the request, and reversed for the response."""


class DataLayer(_Section):
    collectors: list[Reference] = Field(default_factory=list)
    extractors: list[Reference] = Field(default_factory=list)
    datasources: list[Reference] = Field(default_factory=list)


class Config(_Section):
    """Keys that start with x- are ignored, as a place for YAML anchors."""

    model_config = ConfigDict(title="PayloadProcessorConfig", json_schema_extra={"patternProperties": {"^x-": {}}})

    api_version: Literal["llm-d.ai/v1alpha1"] = "llm-d.ai/v1alpha1"
    kind: Literal["PayloadProcessorConfig"] = "PayloadProcessorConfig"
    plugins: list[Declaration] = Field(default_factory=list)
    pre_processing: Stage = Field(default_factory=FullStage)
    profile_picker: Reference | None = None
    profiles: list[ProfileSection] = Field(default_factory=list)
    post_processing: Stage = Field(default_factory=FullStage)
    datalayer: DataLayer = Field(default_factory=DataLayer)
