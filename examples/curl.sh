#!/bin/sh
# The REST API from a shell. Start `lcdata serve`, then run this in the project's folder.
set -eu
server=${LCDATA_SERVER:-http://127.0.0.1:8080}
token=${LCDATA_TOKEN:-$(lcdata generate-jwt --client example)}

api() {
    path=$1
    shift
    curl --silent --show-error --fail-with-body -H "Authorization: Bearer $token" "$server/api/$path" "$@"
    echo
}

echo "A run, which answers with its record:"
api nodes/word_count/run -d '{"input": {"text": "one two three"}}'

echo "A spoken question. The answer's link needs no token:"
link=$(api nodes/voice_chat/audio -F audio=@examples/question.wav | grep -o 'http[^"]*\.wav' | head -n 1)
curl --silent --show-error --fail "$link" -o reply.wav
echo "saved reply.wav"

echo "A detached run, and its cancel, which answers once the model has stopped:"
id=example-$$-$(date +%s)
api nodes/llm_chat/run -d "{\"input\": {\"message\": \"Tell me a long story.\"}, \"run_id\": \"$id\", \"detach\": true}"
api "runs/$id/cancel" -X POST
