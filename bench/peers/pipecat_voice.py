"""Pipecat's usual bot, behind the same messages as lcdata's socket: pipecat_voice.py PROVIDERS_PORT

It gets every advantage that an option gives: uvloop, a frozen heap, and no turn model, RTVI or debug log.
"""

import gc
import json
import socket
import sys

import uvicorn
from fastapi import FastAPI, WebSocket
from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.serializers.base_serializer import FrameSerializer
from pipecat.services.elevenlabs.tts import ElevenLabsTTSService
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

PROVIDERS, KEY = f"127.0.0.1:{sys.argv[1]}", "not-a-real-key"
app = FastAPI()


class Messages(FrameSerializer):
    async def serialize(self, frame: frames.Frame) -> str | bytes | None:
        if isinstance(frame, frames.OutputAudioRawFrame):
            return frame.audio
        return '{"event": "interrupted"}' if isinstance(frame, frames.InterruptionFrame) else None

    async def deserialize(self, data: str | bytes) -> frames.Frame | None:
        message = json.loads(data)
        if message["type"] == "text":
            return frames.LLMMessagesAppendFrame([{"role": "user", "content": message["text"]}], run_llm=True)
        return frames.InterruptionFrame() if message["type"] == "interrupt" else None


@app.websocket("/ws/voice/voice")
async def converse(websocket: WebSocket) -> None:
    await websocket.accept()
    transport = FastAPIWebsocketTransport(
        websocket, FastAPIWebsocketParams(audio_out_enabled=True, serializer=Messages())
    )
    llm = OpenAILLMService(
        api_key=KEY,
        base_url=f"http://{PROVIDERS}/v1",
        settings=OpenAILLMService.Settings(model="paced", system_instruction="Be brief."),
    )
    tts = ElevenLabsTTSService(
        api_key=KEY, url=f"ws://{PROVIDERS}", settings=ElevenLabsTTSService.Settings(voice="paced")
    )
    user, assistant = LLMContextAggregatorPair(
        LLMContext(), user_params=LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    )
    worker = PipelineWorker(
        Pipeline([transport.input(), user, llm, tts, transport.output(), assistant]),
        params=PipelineParams(audio_out_sample_rate=24000),
        enable_rtvi=False,
        enable_turn_tracking=False,
    )

    @worker.event_handler("on_pipeline_started")
    async def started(*_: object) -> None:
        await websocket.send_text('{"event": "ready"}')

    @transport.event_handler("on_client_disconnected")
    async def left(*_: object) -> None:
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    gc.freeze()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, loop="uvloop", log_level="warning")).run([listener])
