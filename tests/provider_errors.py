"""Errors in the words and shapes that the providers use."""

from tests.server import Fail


def openai(status, message, kind="invalid_request_error", code=None, headers=None, **more):
    """Groq and vLLM use this shape too."""
    error = {"message": message, "type": kind, "param": None, "code": code, **more}
    return Fail(status, {"error": error}, headers or {})


def anthropic(status, kind, message):
    return Fail(status, {"type": "error", "error": {"type": kind, "message": message}})


def gemini(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": details}
    return Fail(status, {"error": error})


def openrouter(status, message, **metadata):
    return Fail(status, {"error": {"code": status, "message": message, "metadata": metadata}})


OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def gemini_quota(period, delay):
    quota = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    return gemini(
        429,
        "RESOURCE_EXHAUSTED",
        OVER_QUOTA,
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [quota]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    )


def rate_limit(headers=None):
    message = "Rate limit reached on requests per min (RPM): Limit 3, Used 3, Requested 1."
    return openai(429, message, "requests", "rate_limit_exceeded", headers)


def too_large(status, limit, requested):
    message = (
        f"Request too large for model `m` in organization `org` on tokens per minute (TPM): Limit "
        f"{limit}, Requested {requested}, please reduce your message size and try again."
    )
    return openai(status, message, "tokens", "rate_limit_exceeded")


def groq_generation(failed):
    message = "Failed to generate JSON. Please adjust your prompt. See 'failed_generation'."
    return openai(400, message, code="json_validate_failed", failed_generation=failed)


def vllm_window(window, tokens, cap):
    message = (
        f"'max_tokens' or 'max_completion_tokens' is too large: {cap}. This model's maximum "
        f"context length is {window} tokens and your request has {tokens} input tokens "
        f"({cap} > {window} - {tokens})."
    )
    return openai(400, message, "BadRequestError", 400)


def openrouter_window(window, tokens, cap):
    return openrouter(
        400,
        f"This endpoint's maximum context length is {window} tokens. However, you requested about "
        f"{tokens + cap} tokens ({tokens} of text input, {cap} in the output).",
    )


def anthropic_window(window, tokens, cap):
    message = f"input length and `max_tokens` exceed context limit: {tokens} + {cap} > {window}"
    return anthropic(400, "invalid_request_error", message)


def openai_cap(window, tokens, cap):
    return openai(
        400,
        f"max_tokens is too large: {cap}. This model supports at most {window} completion tokens, "
        f"whereas you provided {cap}.",
    )


RENAME = openai(
    400,
    "Unsupported parameter: 'max_tokens' is not supported with this model. "
    "Use 'max_completion_tokens' instead.",
    code="unsupported_parameter",
)
BARE_400 = gemini(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")
OLLAMA_TOO_LONG = Fail(400, {"error": "the input length exceeds the context length"})

#: The provider, an error that no retry mends, and the cause that users must be told.
HOPELESS = [
    ("openai", openai(429, OVER_QUOTA, "insufficient_quota", "insufficient_quota"), "credit"),
    (
        "openai",
        openai(403, "Project `p` does not have access to model `m`", code="model_not_found"),
        "denies access",
    ),
    (
        "openai",
        openai(401, "Incorrect API key provided.", code="invalid_api_key"),
        "refused the API",
    ),
    (
        "anthropic",
        anthropic(
            400, "invalid_request_error", "Your credit balance is too low to access the API."
        ),
        "credit or quota",
    ),
    (
        "anthropic",
        anthropic(403, "permission_error", "Your API key does not have permission to use this."),
        "denies access",
    ),
    ("gemini", gemini_quota("Day", "20s"), "daily quota"),
    (
        "gemini",
        gemini(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        "refused the API key",
    ),
    (
        "groq",
        openai(403, "The model `m` is blocked at the organization level.", "permissions_error"),
        "denies access",
    ),
    (
        "openrouter",
        openrouter(
            403,
            'm requires moderation on OpenRouter. Your input was flagged for "violence".',
            reasons=["violence"],
        ),
        "blocked the request in moderation",
    ),
    ("openrouter", openrouter(402, "Insufficient credits."), "credit or quota"),
    ("openrouter", openrouter(429, "Rate limit exceeded: free-models-per-day."), "daily quota"),
    ("ollama_chat", Fail(404, {"error": "model 'llama3.3' not found"}), "knows no model"),
]
