"""The operations on models, which the blocking and asyncio clients both wrap."""

from gruve._errors import Error, quoted
from gruve._info import ModelInfo, read_model
from gruve._router import Router
from gruve._tensors import Arrays, Converter, Inputs, State, convert_weights, decode, encode


class ModelApi:
    """Caches each model's description, since converting inputs needs their types."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._known: dict[str, ModelInfo] = {}

    async def check_health(self) -> None:
        await self._router.ask_any("Check", {})

    async def describe_model(self, model: str) -> ModelInfo:
        info = read_model(await self._router.ask_any("DescribeModel", {"model": model}))
        self._known[model] = info
        return info

    async def list_all(self) -> list[ModelInfo]:
        return [read_model(info) for info in (await self._router.ask_any("ListModels", {})).models]

    async def load(self, model: str, weights: State, reset_before: bool) -> ModelInfo:
        tensors = encode(convert_weights(weights))
        fields = {"model": model, "weights": tensors, "reset_before": reset_before}
        return read_model((await self._router.ask_all("LoadModel", fields))[0])

    async def unload(self, model: str) -> None:
        await self._router.ask_all("UnloadModel", {"model": model})

    async def infer(
        self, model: str, inputs: Inputs, states: bool, sample_rate: int | None = None
    ) -> tuple[Arrays, Arrays]:
        known = self._known.get(model)
        try:
            info = known or await self.describe_model(model)
            return await self._infer(info, inputs, states, sample_rate)
        except Error as error:
            if known is None or error.code != "INVALID_ARGUMENT":
                raise
            current = await self.describe_model(model)
            if current.inputs == known.inputs:
                raise
        # The cached description was of an old version with other inputs, so try again.
        return await self._infer(current, inputs, states, sample_rate)

    async def _infer(
        self, info: ModelInfo, inputs: Inputs, states: bool, sample_rate: int | None
    ) -> tuple[Arrays, Arrays]:
        if info.error:
            self._known.pop(info.name, None)
            raise Error("FAILED_PRECONDITION", f"model {quoted(info.name)}: {info.error}")
        tensors = encode(Converter(info).inputs(inputs, sample_rate))
        fields = {"model": info.name, "inputs": tensors, "return_final_states": states}
        response = await self._router.ask_any("Infer", fields)
        return decode(response.outputs), decode(response.final_states)
