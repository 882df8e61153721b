from layerspectra_cli.main import app

app(prog_name="layerspectra")
