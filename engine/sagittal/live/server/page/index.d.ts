/** Floats within ±1, or 16-bit little-endian PCM. A block of bytes may end in the middle of a sample. */
export type Samples = Float32Array | Float64Array | number[] | Int16Array | Uint8Array | DataView | ArrayBuffer;

export type Viseme =
  | "sil" | "PP" | "FF" | "TH" | "DD" | "kk" | "CH" | "SS" | "nn" | "RR" | "aa" | "E" | "ih" | "oh" | "ou";
export type VrmVowel = "aa" | "ih" | "ou" | "ee" | "oh";

/** The weights from 0 to 1 that the post stage `visemes` adds. */
export type VisemeWeights = { [Name in `viseme_${Viseme}` | `vrm_${VrmVowel}`]?: number };

export interface Frame extends VisemeWeights {
  type: "frame";
  seq: number;
  /** Seconds from the start of the utterance. */
  time: number;
  /** Positions in mm, in the order of `hello.channels`. */
  values: number[];
  speech: boolean;
  /** In dB relative to full scale. */
  level: number;
  spread?: number[];
  phone?: string;
  ipa?: string;
  /** The columns of other post stages, such as `jawOpen`. */
  [column: string]: any;
}

/** A point's x and y at rest, then its displacement per mm of each channel that moves it. */
export type HeadPoint = [x: number, y: number, ...coefficients: [channel: number, dx: number, dy: number][]];

export interface Hello {
  type: "hello";
  model: string;
  post: string[];
  frame_rate: number;
  lookahead_ms: number;
  channels: string[];
  rest: number[];
  travel: number[];
  head: {
    view: [left: number, bottom: number, right: number, top: number];
    roof: [x: number, y: number][];
    outlines: Record<string, HeadPoint[]>;
    sensors: Record<string, HeadPoint>;
  };
  [key: string]: any;
}

export interface PhoneOptions {
  /** Known phones in time order, in seconds from the start of the utterance, in ARPAbet or IPA. */
  phones?: [start: number, end: number, name: string][];
}

export interface Completion {
  cancelled: boolean;
}

export class SagittalError extends Error {
  constructor(code: string, message: string);
  /** One of the protocol's error codes, or `unreachable`, or `closed`. */
  code: string;
}

export interface Session {
  /** The latest description of the model and of the options in effect. */
  readonly hello: Hello;
  /** Resolves when the session is over: with the error that ended it, or with null. */
  readonly closed: Promise<SagittalError | null>;
  readonly sampleRate: number;
  readonly audioChannels: number;
  /** Calls `listener` with each message of `type`. Returns a function that removes the listener. */
  on(type: "frame", listener: (frame: Frame) => void): () => void;
  on(type: "hello", listener: (hello: Hello) => void): () => void;
  on(type: string, listener: (message: Record<string, any>) => void): () => void;
  /** Sends interleaved audio. */
  send(audio: Samples, options?: PhoneOptions): void;
  /** Ends the utterance, and resolves after its last frame. The next audio starts at time 0. */
  flush(): Promise<Completion>;
  /** Drops the pending audio. From this call on, none of its frames reaches a listener. */
  cancel(): Promise<Completion>;
  /** Closes the session immediately. */
  close(): void;
}

export interface StreamOptions {
  /** An integer from 4000 to 768000 Hz. */
  sampleRate: number;
  audioChannels?: number;
  /** The audio channel to use, from 1. By default it is selected automatically. */
  channel?: number;
  /** Post stages, such as `["visemes"]`. */
  post?: string[];
  /** From 1 to 240 frames per second. The default is 100. */
  frameRate?: number;
  lookaheadMs?: number;
  /** Aborting it closes the session, also while it opens. */
  signal?: AbortSignal;
}

export interface ServerOptions {
  token: string;
  /** The default is the server that served this module, so a bundled module requires it. */
  url?: string | URL;
  extras?: string[];
  /** How long the server may be silent while a response is due. The default is 30000. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export interface ConnectOptions extends StreamOptions, ServerOptions {
  /** The name of a model that the server offers. */
  model?: string;
  /** Whether this audio may drive the server's sinks. The default is true. */
  sinks?: boolean;
  /** Whether phones will be sent with the audio. */
  phones?: boolean;
}

/** Opens a session on a server. */
export function connect(options: ConnectOptions): Promise<Session>;

/** Opens a session that receives the frames of the server's own source. */
export function subscribe(options: ServerOptions): Promise<Session>;

/** Plays speech and sends it to a session, which must receive no other audio. */
export class Player {
  /** `session` must have the sample rate of `context`. */
  constructor(session: Session, context: AudioContext);
  /** The frame for the audio that is being output, or null if there is none. */
  readonly frame: Frame | null;
  /** Queues an AudioBuffer or an audio file's bytes as one utterance. Settles like `flush`. */
  say(sound: AudioBuffer | ArrayBuffer | Uint8Array, options?: PhoneOptions): Promise<Completion>;
  /** Appends mono samples to the current utterance. */
  push(samples: Samples, options?: PhoneOptions): void;
  /** Ends the current utterance, and resolves after its playback. Rejects if the session fails or was closed. */
  flush(): Promise<Completion>;
  /** Stops playback immediately and discards all queued utterances. */
  cancel(): Promise<Completion>;
}

/**
 * Sends `stream` to `session` without playing it, until `signal` aborts or the session closes.
 *
 * The result's `frame` is the latest frame, or null once the stream has ended. The stream's tracks are never stopped.
 */
export function followStream(
  session: Session,
  context: AudioContext,
  stream: MediaStream,
  options?: { signal?: AbortSignal },
): Promise<{ readonly frame: Frame | null }>;

/** Sends the microphone to `session` until `signal` aborts or the session closes, and then releases it. */
export function listen(
  session: Session,
  context: AudioContext,
  options?: { signal?: AbortSignal },
): Promise<MediaStreamTrack>;

/** Draws the midsagittal view. CSS properties set its colours: --skin, --lip, --tongue, --velum, --tooth, --outline, --sensor. */
export class HeadView {
  constructor(svg: SVGSVGElement, hello: Hello);
  /** Draws `frame`, or the rest position for null. */
  draw(frame: Pick<Frame, "values"> | null): void;
}
