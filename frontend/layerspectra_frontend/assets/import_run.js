// Reads the file for the import dialog, and compresses it: a long log would exceed the request size limit.
(window.dash_clientside ??= {}).importRun = {
  selectFile: (_, limits) => {
    const input = Object.assign(document.createElement("input"), { type: "file", accept: ".csv,.json" });
    input.onchange = async () => {
      const [file] = input.files;
      // One byte over a limit is enough for the server to reject a file of any size.
      const stream = file.slice(0, limits.file + 1).stream().pipeThrough(new CompressionStream("deflate"));
      const compressed = await new Response(stream).blob();
      const reader = new FileReader();
      reader.onloadend = () =>
        dash_clientside.set_props("import-file", {
          data: { name: file.name, content: reader.result.split(",")[1], timestamp: Date.now() },
        });
      reader.readAsDataURL(compressed.slice(0, limits.compressed + 1));
    };
    input.click();
  },
};
