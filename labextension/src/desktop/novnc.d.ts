// What we use of noVNC, whose package has no types. See its docs/API.md.

declare module '@novnc/novnc' {
  export default class RFB extends EventTarget {
    constructor(target: HTMLElement, channel: WebSocket);
    background: string;
    resizeSession: boolean;
    scaleViewport: boolean;
    clipboardPasteFrom(text: string): void;
    disconnect(): void;
    focus(): void;
  }
}
