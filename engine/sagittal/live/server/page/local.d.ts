import type { Session, StreamOptions } from "./index.js";

export interface LocalOptions extends StreamOptions {
  /** A file from `sagittal export`: its URL, or its bytes. Under Node, pass the bytes. */
  model: string | URL | ArrayBuffer | Uint8Array;
}

/**
 * Opens a session whose model runs in this page or process. Its audio is sent nowhere.
 *
 * `post` and `lookaheadMs` are fixed at export, so the promise rejects if the model does not satisfy them.
 */
export function connect(options: LocalOptions): Promise<Session>;
