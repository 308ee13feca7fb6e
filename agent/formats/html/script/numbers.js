// Reads the columns that numbers.py wrote: each is its length and then its numbers, in LEB128.

export class Numbers {
  static async decode(base64) {
    const text = atob(base64);
    const packed = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Numbers(new Uint8Array(await new Response(stream).arrayBuffer()));
  }

  constructor(bytes) {
    this.bytes = bytes;
  }

  column(offset, Type = Int32Array) {
    const length = new Int32Array(1);
    const start = this.fill(length, offset);
    const column = new Type(length[0]);
    this.fill(column, start);
    return column;
  }

  // Differences between neighbours, with the sign in the lowest bit.
  steps(offset) {
    const column = this.column(offset);
    for (let i = 0, value = 0; i < column.length; i++) {
      column[i] = value += column[i] & 1 ? ~(column[i] >> 1) : column[i] >> 1;
    }
    return column;
  }

  fill(column, offset) {
    const { bytes } = this;
    let at = offset;
    for (let i = 0; i < column.length; i++) {
      let byte = bytes[at++];
      let value = byte & 127;
      for (let scale = 128; byte > 127; scale *= 128) value += ((byte = bytes[at++]) & 127) * scale;
      column[i] = value;
    }
    return at;
  }
}
