openapi: 3.0.3
info:
  title: podhold hook
  version: "1"
  description: >-
    Consumers ask a node's agent for the stopped pods that wait for them, and acknowledge each.
    The sweeper takes acknowledgements too, for the pods of every node.
    Each keeps up to 256 connections and 64 waiting polls. A request's head may be 64 KiB; a larger one gets a bare 431.
    A connection is closed after 30 s of silence. At the limit, the connection that has stalled longest is closed,
    and busy ones end after their next answer, so that no client can lock out the others.
servers:
  - url: http://127.0.0.1:9740
security:
  - token: []
  - {}
paths:
  /v1/acks:
    post:
      operationId: acknowledge
      summary: Say that a consumer needs nothing more from a pod
      description: >-
        Final, repeatable, and allowed before the pod stops. The body is at most 256 KiB.
        It waits up to 10 s for the API server before it gets a 503.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/Ack"
                - {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Ack"}}
      responses:
        "200":
          description: It is stored on the pod, or it has let the pod go, or nothing is left to store. An array gets a result for each item, in order.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/AckResult"
                  - {type: array, items: {$ref: "#/components/schemas/AckResult"}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchPod"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/holds:
    get:
      operationId: listHolds
      summary: List the stopped pods that wait for a consumer
      parameters:
        - {name: consumer, in: query, required: true, schema: {type: string}}
        - name: after
          in: query
          description: The `next` of an earlier answer. One from before the agent's restart starts from the beginning.
          schema: {type: string}
        - name: wait
          in: query
          description: How long to wait for a pod past the cursor, such as 30s. More than 60s counts as 60s.
          schema: {type: string}
        - name: limit
          in: query
          description: The most items in the page. More than 100 counts as 100.
          schema: {type: integer, minimum: 1, default: 100}
      responses:
        "200":
          description: One page. Only an empty page means that there are no more.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, next]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Hold"}}
                  next: {type: string}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /v1/records/{consumer}:
    post:
      operationId: sendRecords
      summary: Send a copy of a shipper's records, in the consumer's recordFormat
      description: >-
        A JSON array, JSON lines or protobuf, of at most 16 MiB before and after decompression.
        Content-Encoding may be gzip, deflate or snappy. A malformed line costs only itself.
        At most 64 bodies and 17 MiB are read at once. A batch that gets no turn is dropped with a 200,
        which can only make a hold longer.
      parameters:
        - {name: consumer, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json: {}
          application/x-ndjson: {}
          application/x-protobuf: {}
      responses:
        "200":
          description: Taken, or dropped for lack of room. OTLP gets its own empty answer instead of these counts.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                properties:
                  accepted: {type: integer}
                  noMetadata: {type: integer}
                  noTime: {type: integer}
                  malformed: {type: integer}
                  dropped: {type: integer, description: 1 if some or all of the batch was thrown away}
            application/x-protobuf: {}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: >-
        A token of the consumer's serviceAccount with the audience podhold, or any line of its tokenFile.
        A consumer with neither may call only from loopback.
        Tokens that the cluster's published keys do not verify get ten reviews a minute.
  responses:
    BadRequest:
      description: The request is malformed or names an unknown consumer.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthorized:
      description: The caller has not proved that it is this consumer.
      content: *error
    NoSuchPod:
      description: There is no such pod, or it is not on this agent's node. Do not retry.
      content: *error
    TooSlow:
      description: The body took more than 10 s to arrive.
      content: *error
    TooLarge:
      description: The body is too large.
      content: *error
    Unavailable:
      description: The agent has not listed its pods yet, or cannot do this now. Retry.
      headers:
        Retry-After: {required: true, schema: {type: integer}}
      content: *error
  schemas:
    Ack:
      type: object
      additionalProperties: false
      required: [consumer, uid]
      properties:
        consumer: {type: string}
        uid: {type: string, description: The pod's metadata.uid}
        namespace: {type: string, description: Required by the sweeper}
        name: {type: string, description: Required by the sweeper}
    AckResult:
      type: object
      additionalProperties: false
      required: [status, code]
      properties:
        uid: {type: string}
        status: {type: integer, description: The HTTP status that this item would have got alone}
        code:
          type: string
          enum: [stored, nothing_to_store, malformed, unknown_consumer, unauthorized, no_such_pod, not_ready, unavailable]
        error: {type: string}
    Hold:
      type: object
      additionalProperties: false
      required: [uid, namespace, name, phase, labels, annotations, owner, containers, stoppedAt, deadline]
      properties:
        uid: {type: string}
        namespace: {type: string}
        name: {type: string}
        phase: {type: string, enum: [Pending, Running, Succeeded, Failed, Unknown]}
        labels: {type: object, additionalProperties: {type: string}}
        annotations: {type: object, additionalProperties: {type: string}}
        owner:
          description: The pod's controller, or else its first owner
          type: object
          nullable: true
          additionalProperties: false
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            name: {type: string}
            uid: {type: string}
        containers:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, restartCount]
            properties:
              name: {type: string}
              id: {type: string, description: The runtime's ID of the latest run}
              restartCount: {type: integer}
              exitCode: {type: integer, description: Absent unless the latest run has ended}
              terminationMessage: {type: string, description: Absent unless the latest run has ended}
        stoppedAt: {type: string, format: date-time, description: The time from which the hold counts}
        deadline: {type: string, format: date-time}
    Error:
      type: object
      additionalProperties: false
      required: [code, error]
      properties:
        code:
          type: string
          enum: [malformed, unknown_consumer, unauthorized, no_such_pod, no_such_route, wrong_method, too_slow, too_large, not_ready, unavailable]
        error: {type: string}
