"""This program runs an agent of Semantic Kernel, which traces itself and writes the model's messages to its log."""

import asyncio
import logging

from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.instrumentation.logging.handler import LoggingHandler
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent, ChatHistoryAgentThread
from semantic_kernel.connectors.ai import FunctionChoiceBehavior
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion, OpenAIChatPromptExecutionSettings
from semantic_kernel.functions import KernelArguments, kernel_function
from shop import EDGES, MODEL, TEXTS, TOOLS, Outcome, start_tracing

start_tracing()
logs = LoggerProvider()
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = logging.getLogger("semantic_kernel")
logger.addHandler(LoggingHandler(logger_provider=logs))
logger.setLevel(logging.INFO)

kernel = Kernel()
kernel.add_functions("shop", [kernel_function(each) for each in TOOLS])
settings = OpenAIChatPromptExecutionSettings(user="user-7", response_format=Outcome if EDGES else None)
agent = ChatCompletionAgent(
    service=OpenAIChatCompletion(ai_model_id=MODEL),
    kernel=kernel,
    name="support",
    instructions=TEXTS["instructions"],
    arguments=KernelArguments(settings),
    function_choice_behavior=FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=20),
)
asyncio.run(agent.get_response(TEXTS["request"], thread=ChatHistoryAgentThread(thread_id="conv-1")))
