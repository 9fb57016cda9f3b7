openapi: 3.0.3
info:
  title: gruve
  version: "1"
  description: >
    The web port of gruve-server. /v2 is KServe's REST protocol, with Triton's extensions. There, a
    model's name may be followed by /sequence, which describes the model as a step takes it.
servers:
  - url: .
security:
  - {}
  - bearer: []
paths:
  /v2:
    get:
      operationId: serverMetadata
      summary: The server's name, version and extensions
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ServerMetadata"}
        default: {$ref: "#/components/responses/Error"}
  /v2/health/live:
    get:
      operationId: serverLive
      summary: Whether the server runs
      security: []
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: object, required: [live], properties: {live: {type: boolean}}}
        default: {$ref: "#/components/responses/Error"}
  /v2/health/ready:
    get:
      operationId: serverReady
      summary: Whether the server takes requests; 503 while it drains
      security: []
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Ready"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/stats:
    get:
      operationId: allStatistics
      summary: Counts and times for every model
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Statistics"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}:
    get:
      operationId: modelMetadata
      summary: A model's inputs and outputs
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ModelMetadata"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/ready:
    get:
      operationId: modelReady
      summary: Whether a model is served; 404 if it is not
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Ready"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/config:
    get:
      operationId: modelConfig
      summary: A model in the form of Triton's configuration
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: object, required: [name, max_batch_size, input, output]}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/stats:
    get:
      operationId: modelStatistics
      summary: Counts and times for a model
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Statistics"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/infer:
    post:
      operationId: infer
      summary: Runs a whole sequence or, with sequence_id, a step
      parameters:
        - $ref: "#/components/parameters/model"
        - $ref: "#/components/parameters/jsonLength"
      requestBody: {$ref: "#/components/requestBodies/Infer"}
      responses:
        "200": {$ref: "#/components/responses/Infer"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/versions/{version}:
    get:
      operationId: modelMetadataOfVersion
      summary: A model's inputs and outputs
      parameters:
        - $ref: "#/components/parameters/model"
        - $ref: "#/components/parameters/version"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ModelMetadata"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/versions/{version}/ready:
    get:
      operationId: modelReadyOfVersion
      summary: Whether a model is served; 404 if it is not
      parameters:
        - $ref: "#/components/parameters/model"
        - $ref: "#/components/parameters/version"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Ready"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/versions/{version}/config:
    get:
      operationId: modelConfigOfVersion
      summary: A model in the form of Triton's configuration
      parameters:
        - $ref: "#/components/parameters/model"
        - $ref: "#/components/parameters/version"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: object, required: [name, max_batch_size, input, output]}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/versions/{version}/stats:
    get:
      operationId: modelStatisticsOfVersion
      summary: Counts and times for a model
      parameters:
        - $ref: "#/components/parameters/model"
        - $ref: "#/components/parameters/version"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Statistics"}
        default: {$ref: "#/components/responses/Error"}
  /v2/models/{model}/versions/{version}/infer:
    post:
      operationId: inferOfVersion
      summary: Runs a whole sequence or, with sequence_id, a step
      parameters:
        - $ref: "#/components/parameters/model"
        - $ref: "#/components/parameters/version"
        - $ref: "#/components/parameters/jsonLength"
      requestBody: {$ref: "#/components/requestBodies/Infer"}
      responses:
        "200": {$ref: "#/components/responses/Infer"}
        default: {$ref: "#/components/responses/Error"}
  /v2/repository/index:
    post:
      operationId: repositoryIndex
      summary: Lists the models, with those that are not served
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {ready: {type: boolean}}}
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: array, items: {type: object, required: [name, version, state, reason]}}
        default: {$ref: "#/components/responses/Error"}
  /v2/repository/models/{model}/load:
    post:
      operationId: loadModel
      summary: Loads a model from its files; for the admin
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: object}
        default: {$ref: "#/components/responses/Error"}
  /v2/repository/models/{model}/unload:
    post:
      operationId: unloadModel
      summary: Stops serving a model; for the admin
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: object}
        default: {$ref: "#/components/responses/Error"}
  /v1/status:
    get:
      operationId: status
      summary: What the server is doing, as ServerStatus in gruve.proto
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: object, required: [version, ready, uptime_seconds, sessions, models]}
        default: {$ref: "#/components/responses/Error"}
  /v1/models:
    get:
      operationId: listModels
      summary: Every model, as ModelInfo in gruve.proto
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/ModelInfo"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/models/{model}:
    get:
      operationId: describeModel
      summary: One model, as ModelInfo in gruve.proto
      parameters:
        - $ref: "#/components/parameters/model"
      responses:
        "200":
          description: Done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ModelInfo"}
        default: {$ref: "#/components/responses/Error"}
  /v1/models/{model}/infer:
    post:
      operationId: inferFile
      summary: Runs a model on a WAV, FLAC, CSV, .npy or .npz file
      parameters:
        - $ref: "#/components/parameters/model"
        - {name: format, in: query, description: "By default that of the body, or CSV if the model gives no audio.", schema: {type: string, enum: [wav, flac, csv, npy, npz]}}
        - {name: output, in: query, description: "The one output to give.", schema: {type: string, minLength: 1}}
        - {name: columns, in: query, description: "The CSV's columns to take, with commas.", schema: {type: string, minLength: 1}}
        - {name: missing, in: query, description: "What to do at a CSV row without values.", schema: {type: string, enum: [stop, skip, repeat]}}
      requestBody:
        required: true
        description: The file itself. Its content decides its format.
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
          text/csv: {schema: {type: string}, example: "0,0,8,16,16,12,0,0"}
      responses:
        "200":
          description: The outputs.
          content:
            audio/wav: {schema: {type: string, format: binary}}
            audio/flac: {schema: {type: string, format: binary}}
            text/csv: {schema: {type: string}}
            application/octet-stream: {schema: {type: string, format: binary}}
        default: {$ref: "#/components/responses/Error"}
  /v1/models/{model}/stream:
    get:
      operationId: stream
      summary: A WebSocket for one live stream, whose messages are in the manual's web.md
      parameters:
        - $ref: "#/components/parameters/model"
        - {name: encoding, in: query, description: "That of binary messages, both ways.", schema: {type: string, enum: [pcm16, f32, mulaw, alaw], default: pcm16}}
        - {name: sample_rate, in: query, description: "By default the model's.", schema: {type: integer, minimum: 8000, maximum: 48000}}
        - {name: session, in: query, description: "Continues or opens a session that outlives the socket.", schema: {type: string, minLength: 1, maxLength: 128}}
        - {name: position, in: query, description: "The position in the last answer that the client has had.", schema: {type: integer, minimum: 0}}
      responses:
        "101": {description: The WebSocket is open.}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  parameters:
    model: {name: model, in: path, required: true, schema: {type: string}, example: digits}
    version: {name: version, in: path, required: true, schema: {type: string}, example: "1"}
    jsonLength:
      name: Inference-Header-Content-Length
      in: header
      description: The length of the JSON, if binary data follows it.
      schema: {type: integer, minimum: 1}
  requestBodies:
    Infer:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/InferRequest"}
          example:
            inputs:
              - {name: pixels, datatype: FP32, shape: [1, 1, 8], data: [0, 0, 8, 16, 16, 12, 0, 0]}
  responses:
    Infer:
      description: The outputs. If any is binary, the JSON is followed by their bytes.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/InferResponse"}
        application/octet-stream: {schema: {type: string, format: binary}}
    Error:
      description: A failure.
      content:
        application/json:
          schema:
            type: object
            required: [error, code]
            properties:
              error: {type: string}
              code: {type: string, description: "The name of a gRPC code, such as NOT_FOUND."}
              reason: {type: string, description: "A word for programs, such as OVERLOADED."}
  schemas:
    Ready:
      type: object
      required: [ready]
      properties: {ready: {type: boolean}}
    ServerMetadata:
      type: object
      required: [name, version, extensions]
      properties:
        name: {type: string}
        version: {type: string}
        extensions: {type: array, items: {type: string}}
    Statistics:
      type: object
      required: [model_stats]
      properties:
        model_stats:
          type: array
          items: {type: object, required: [name, version, inference_count, execution_count]}
    ModelInfo:
      type: object
      required: [name, version, error, inputs, outputs, streams]
    Datatype: {type: string, enum: [FP32, INT64, INT32, BOOL, INT16, UINT8]}
    TensorMetadata:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {$ref: "#/components/schemas/Datatype"}
        shape: {type: array, items: {type: integer}, description: -1 stands for any size.}
    ModelMetadata:
      type: object
      required: [name, versions, platform, inputs, outputs]
      properties:
        name: {type: string}
        versions: {type: array, items: {type: string}}
        platform: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/TensorMetadata"}}
        outputs: {type: array, items: {$ref: "#/components/schemas/TensorMetadata"}}
    Tensor:
      type: object
      required: [name, datatype, shape]
      additionalProperties: false
      properties:
        name: {type: string}
        datatype: {$ref: "#/components/schemas/Datatype"}
        shape: {type: array, maxItems: 8, items: {type: integer, minimum: 0}}
        data:
          type: array
          items: {}
          description: The elements, in one list or in nested lists. Absent if they are binary.
        parameters:
          type: object
          properties: {binary_data_size: {type: integer, minimum: 0}}
    InferRequest:
      type: object
      required: [inputs]
      properties:
        id: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/Tensor"}}
        outputs:
          type: array
          items:
            type: object
            required: [name]
            additionalProperties: false
            properties:
              name: {type: string}
              parameters: {type: object, properties: {binary_data: {type: boolean}}}
        parameters:
          type: object
          properties:
            sequence_id: {oneOf: [{type: integer}, {type: string}]}
            sequence_start: {type: boolean}
            sequence_end: {type: boolean}
            sequence_position: {type: integer, minimum: 0}
            binary_data_output: {type: boolean}
    InferResponse:
      type: object
      required: [model_name, model_version, outputs]
      properties:
        model_name: {type: string}
        model_version: {type: string}
        id: {type: string}
        outputs: {type: array, items: {$ref: "#/components/schemas/Tensor"}}
